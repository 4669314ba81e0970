const [review, seeker, playhead, now, large] = ["review", "seeker", "playhead", "now", "large"].map(id => document.getElementById(id));
const video = review.querySelector("video");
const duration = Number(review.dataset.duration), period = 1 / Number(review.dataset.fps);
const events = [...review.querySelectorAll(".events [data-time]")];
const INSIDE_FRAME = 0.002;  // At a frame's very start, a browser may show the one before.
let time = 0;

function show(seconds) {
  time = seconds;
  playhead.style.left = `${100 * time / duration}%`;
  now.value = `${Math.floor(time / 60)}:${(time % 60).toFixed(2).padStart(5, "0")}`;
  seeker.ariaValueNow = time.toFixed(2);
  const latest = events.findLast(event => event.dataset.time <= time + INSIDE_FRAME)?.dataset.time;
  for (const event of events) event.parentElement.classList.toggle("current", event.dataset.time === latest);
}

function seek(seconds) {
  video.pause();
  show(Math.max(Math.min(seconds, duration - period), 0));
  video.currentTime = time + INSIDE_FRAME;
}

function follow() {
  show(video.currentTime);
  if (!video.paused) requestAnimationFrame(follow);
}

function drag(event) {
  const { left, width } = seeker.getBoundingClientRect();
  if (event.buttons) seek(duration * (event.clientX - left) / width);
}

const sayMissing = () => { document.getElementById("no-video").hidden = !video.error; };
video.onerror = sayMissing;
video.onplay = follow;
video.ontimeupdate = () => show(video.currentTime);
seeker.onpointerdown = event => { seeker.setPointerCapture(event.pointerId); drag(event); };
seeker.onpointermove = drag;
seeker.onkeydown = event => {
  const step = { ArrowLeft: -period, ArrowRight: period, PageDown: -10, PageUp: 10, Home: -duration, End: duration }[event.key];
  if (step) { event.preventDefault(); seek(time + step); }
};
document.onclick = ({ target }) => {
  const moment = target.closest("[data-time]") ?? target.closest("li, tr")?.querySelector("[data-time]");
  if (large.open) large.close();
  else if (target.closest(".still")) {
    large.querySelector("figure").replaceWith(target.closest("figure").cloneNode(true));
    large.showModal();
  }
  if (target.dataset.step) seek(time + target.dataset.step * period);
  if (moment) { seek(Number(moment.dataset.time)); video.scrollIntoView({ block: "nearest" }); }
};
sayMissing();
show(0);
