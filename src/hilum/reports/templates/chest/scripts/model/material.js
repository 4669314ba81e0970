// How a surface is shaded: lit from the viewer, and patterned as on the planes unless it was seen.
import { toRgb } from "core/looks";

const PATTERNS = ["seen", "estimated", "given", "undivided"];

const vertexShader = `
  varying vec3 place, facing;
  void main() {
    vec4 point = vec4(position, 1.0);
    #ifdef USE_INSTANCING
      point = instanceMatrix * point;
    #endif
    place = point.xyz;
    facing = normalMatrix * normal;
    gl_Position = projectionMatrix * modelViewMatrix * point;
  }`;

const fragmentShader = `
  uniform vec3 colour;
  uniform float opacity, glow, shadow;
  uniform int pattern;
  varying vec3 place, facing;
  void main() {
    vec3 normal = normalize(facing);
    float light = max(dot(normal, normalize(vec3(-0.3, 0.45, 0.85))), 0.0);
    float rim = pow(1.0 - abs(normal.z), 2.0);
    float marked = 0.0;
    if (pattern == 1) marked = step(fract((place.z + 0.5 * place.x + 0.5 * place.y) / 7.0), 0.35);
    if (pattern == 2) marked = step(length(fract(place / 4.0) - 0.5), 0.3);
    if (pattern == 3) marked = step(min(fract(place.z / 12.0), fract((place.x + place.y) / 17.0)), 0.09);
    vec3 shade = colour * (1.06 - shadow * (1.0 - light)) + 0.22 * pow(light, 40.0) + glow * (0.08 + 0.8 * rim);
    // A shell shows at its rim and on its pattern, and hides little in between.
    float cover = opacity * (0.45 + 2.2 * rim + 1.3 * marked) + 0.55 * pow(opacity, 3.0);
    if (opacity < 1.0) gl_FragColor = vec4(mix(shade, colour, 0.5), min(cover, 1.0));
    else gl_FragColor = vec4(mix(shade, vec3(1.0), 0.55 * marked), 1.0);
  }`;

export function makeMaterial() {
  const uniforms = {
    colour: { value: [0, 0, 0] },
    opacity: { value: 1 },
    glow: { value: 0 },
    shadow: { value: 0 },
    pattern: { value: 0 },
  };
  return new THREE.ShaderMaterial({ uniforms, vertexShader, fragmentShader });
}

export function dress(
  material,
  { colour, opacity = 1, pattern = "seen", dimmed = false, glows = false, onPaper = false },
) {
  const { uniforms } = Object.assign(material, { transparent: opacity < 1, depthWrite: opacity === 1 });
  // What is dimmed fades towards the background.
  const rgb = toRgb(colour).map((part) => part / 255);
  uniforms.colour.value = dimmed ? rgb.map((part) => (onPaper ? 0.72 : 0.22) + 0.2 * part) : rgb;
  uniforms.shadow.value = dimmed && onPaper ? 0.3 : 0.7;
  uniforms.opacity.value = opacity;
  uniforms.glow.value = +glows;
  uniforms.pattern.value = PATTERNS.indexOf(pattern);
  return material;
}
