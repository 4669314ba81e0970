"""Reads force sample by sample: the phase of the puncture, ruptures and jumps. It never looks ahead."""

import math
from bisect import bisect_right

from hilum.core.errors import UsageError
from hilum.core.puncture import DEFAULT_JUMP_N, Phase, Rupture

_BIN_S = 0.008  # Faster samples are averaged, so that the work and the thresholds do not depend on the rate.
_HISTORY_S = 1.0
_ABRUPT_S = 0.04
_TREND_S = 0.06
_CLIMB_S = 0.25
_RUPTURE_S = 0.15
_BROKEN_S = 0.25
_STUCK_S = 0.5
_MOST_LEAD_S = 0.5
_LEAST_BINS = 4
_TARE_BINS = 10
_LEAST_CHANGE_N = 0.04
_REVERSAL_MM = 0.5


class ForceMonitor:
    """Follows one insertion. The first samples give the sensor's resting level.

    Args:
        jump_n: A change of force this large within 40 ms, beyond the trend, is a jump.

    Attributes:
        force_n: The latest reading, as the sensor gives it.
        depth_mm: The latest depth, from `depth_time_s`.
        climb_n: How far force has risen in the last quarter second, or since the last rupture.
        ruptures: All so far.
        jumps: Time and size of each jump, up or down, that is no rupture.
    """

    def __init__(self, jump_n: float = DEFAULT_JUMP_N) -> None:
        self.jump_n = jump_n
        self.phase = Phase.PRE_PUNCTURE
        self.force_n = self.depth_mm = math.nan
        self.depth_time_s = -math.inf
        self.resting_n = self.noise_n = self.climb_n = 0.0
        self.ruptures: list[Rupture] = []
        self.jumps: list[tuple[float, float]] = []
        self._times: list[float] = []
        self._forces: list[float] = []
        self._depths: list[float] = []
        self._pending: list[float] = []
        self._bins = 0
        self._step_s = self._peak_n = 0.0
        self._sampled_s = self._resumed_s = self._changed_s = self._calm_since_s = -math.inf
        self._turn_mm, self._backing = -math.inf, False
        self._is_first_dent = False
        self._has_pulled = False

    def add(self, time_s: float, force_n: float, depth_mm: float = math.nan) -> None:
        """Take the next sample. A force or depth that is not finite counts as missing."""
        if not self._sampled_s <= time_s < math.inf:
            raise UsageError(f"force samples must come in order of time, but {time_s} s follows {self._sampled_s} s")
        self._sampled_s = time_s
        if math.isfinite(depth_mm):
            self._add_depth(time_s, depth_mm)
        if not math.isfinite(force_n):
            return
        self._pending.append(force_n)
        if not self._times or time_s - self._times[-1] >= _BIN_S:
            self._add_bin(time_s, math.fsum(self._pending) / len(self._pending))
            self._pending.clear()

    @property
    def patience_s(self) -> float:
        """How long a sample stays current."""
        return min(max(0.1, 3 * self._step_s), _BROKEN_S)

    def fault(self, time_s: float) -> str | None:
        """Why force cannot be relied on at this moment, or None if it can."""
        if not self._times or not self._is_current(self._times[-1], time_s):
            return "lost" if self._times else "none"
        if len(self._times) < _LEAST_BINS:
            return "settling"
        if time_s - self._changed_s > _STUCK_S:
            return "stuck"
        return "too noisy" if self.noise_n > self.jump_n / 6 else None

    def take_peak(self) -> float:
        """The largest force since the last call, whichever way it acted."""
        peak_n, self._peak_n = self._peak_n, 0.0
        return peak_n

    def depth_at(self, time_s: float) -> float | None:
        """The robot's depth, if it is current."""
        return self.depth_mm if self._is_current(self.depth_time_s, time_s) else None

    def _is_current(self, sampled_s: float, time_s: float) -> bool:
        """A sample far in the future is on another clock, by which a dead sensor would never be noticed."""
        return -_MOST_LEAD_S <= time_s - sampled_s <= self.patience_s

    def _add_depth(self, time_s: float, depth_mm: float) -> None:
        self.depth_mm, self.depth_time_s = depth_mm, time_s
        self._turn_mm = min(self._turn_mm, depth_mm) if self._backing else max(self._turn_mm, depth_mm)
        if abs(depth_mm - self._turn_mm) > _REVERSAL_MM:
            self._turn_mm, self._backing = depth_mm, not self._backing

    def _add_bin(self, time_s: float, force_n: float) -> None:
        if self._times and abs(force_n - self.force_n) > 1e-9:
            self._changed_s = time_s
        step_s = time_s - self._times[-1] if self._times else 0.0
        is_broken = step_s > _BROKEN_S
        forgotten = len(self._times) if is_broken else bisect_right(self._times, time_s - _HISTORY_S)
        depth_mm = self.depth_at(time_s)
        for history, value in zip((self._times, self._forces, self._depths), (time_s, force_n, depth_mm), strict=True):
            del history[:forgotten]
            history.append(math.nan if value is None else value)
        self.force_n = force_n
        self._peak_n = max(self._peak_n, abs(force_n), abs(force_n - self.resting_n))
        self._bins += 1
        if self._bins <= _TARE_BINS and self.phase is Phase.PRE_PUNCTURE:
            self.resting_n += (force_n - self.resting_n) / self._bins
        if is_broken:
            self._is_first_dent, self.climb_n, self._resumed_s = False, 0.0, time_s
        elif len(self._times) >= _LEAST_BINS:
            if self._bins > _LEAST_BINS:
                self._find_fall(is_regular=step_s <= self.patience_s)
                self._find_rise(is_regular=step_s <= self.patience_s)
                self.phase = self._next_phase()
            self._measure_noise()
        if not is_broken and self._bins > 1:
            self._step_s += (step_s - self._step_s) * max(1 / (self._bins - 1), 0.05)

    def _measure_noise(self) -> None:
        (early_s, middle_s, late_s), (early, middle, late) = self._times[-3:], self._forces[-3:]
        kink = abs(middle - early - (late - early) * (middle_s - early_s) / (late_s - early_s))
        if self._bins > _TARE_BINS:  # A rupture is no noise.
            kink = min(kink, 4 * self.noise_n + 0.004)
        self.noise_n += (kink - self.noise_n) * max(1 / (self._bins - _LEAST_BINS + 1), 0.02)

    def _before(self, time_s: float) -> int:
        """The last bin up to this time, or else the first."""
        return max(bisect_right(self._times, time_s) - 1, 0)

    def _find_rise(self, is_regular: bool) -> None:
        times, forces, now = self._times, self._forces, self._times[-1]
        recent = self._before(now - _ABRUPT_S)
        earlier = self._before(times[recent] - _TREND_S)
        knows_trend = is_regular and times[recent] - times[earlier] >= _TREND_S / 2
        slope = max(forces[recent] - forces[earlier], 0) / (times[recent] - times[earlier]) if knows_trend else math.inf
        if self.force_n - forces[recent] - 1.5 * slope * (now - times[recent]) > max(self.jump_n, 10 * self.noise_n):
            self._note_jump(self.force_n - forces[recent])
        since_s = max(now - _CLIMB_S, self.ruptures[-1].time_s if self.ruptures else -math.inf)
        self.climb_n = self.force_n - max(min(forces[self._before(since_s) :]), self.resting_n)

    def _find_fall(self, is_regular: bool) -> None:
        times, forces, now = self._times, self._forces, self._times[-1]
        if self.ruptures and now - (latest := self.ruptures[-1]).time_s < _RUPTURE_S + _ABRUPT_S:
            latest.drop_n = max(latest.drop_n, latest.peak_n + self.resting_n - self.force_n)
            return
        peak = max(range(self._before(now - _ABRUPT_S), len(forces)), key=forces.__getitem__)
        peak_n, drop_n = forces[peak] - self.resting_n, forces[peak] - self.force_n
        least_n = max(_LEAST_CHANGE_N, 7 * self.noise_n, 0.15 * peak_n)
        if drop_n < least_n or self.phase is Phase.WITHDRAWAL or self._backing:
            return
        # Only a membrane that was loaded can rupture. After a gap in the samples, any may have been.
        load_n = 0.0 if self.phase is Phase.PRE_PUNCTURE else forces[peak] - min(forces[: peak + 1])
        if (peak_n if now - self._resumed_s < _HISTORY_S else load_n) < max(drop_n / 2, least_n):
            if is_regular and drop_n > self.jump_n:
                self._note_jump(-drop_n)
        elif forces[peak] >= forces[self._before(times[peak] - _TREND_S)] - 3 * self.noise_n:  # Else it fell already.
            self.ruptures.append(Rupture(times[peak], self._depths[peak], peak_n, drop_n))
            self._is_first_dent = False

    def _note_jump(self, size_n: float) -> None:
        if not self.jumps or self._times[-1] - self.jumps[-1][0] > _RUPTURE_S:
            self.jumps.append((self._times[-1], size_n))

    def _next_phase(self) -> Phase:
        now, level_n = self._times[-1], (self._forces[-1] + self._forces[-2]) / 2 - self.resting_n
        faint_n = max(_LEAST_CHANGE_N, 4 * self.noise_n)
        if abs(level_n) > faint_n:
            self._calm_since_s = now
        if self.phase is Phase.PRE_PUNCTURE:
            self._is_first_dent, self._has_pulled = level_n > faint_n, False
            if level_n < -2 * faint_n:
                return Phase.WITHDRAWAL
            return Phase.DEFORMATION if self._is_first_dent else Phase.PRE_PUNCTURE
        start = self._before(now - _CLIMB_S)
        rise_n = level_n + self.resting_n - (self._forces[start] + self._forces[start + 1]) / 2
        upset_s = max(self._resumed_s, self.ruptures[-1].time_s if self.ruptures else -math.inf)
        is_fresh_rupture = now - upset_s < _CLIMB_S + 2 * _ABRUPT_S
        if self._is_withdrawing(level_n, rise_n, faint_n, is_fresh_rupture):
            self._has_pulled |= level_n < -faint_n
            is_out = self._has_pulled and now - self._calm_since_s > _STUCK_S
            return Phase.PRE_PUNCTURE if is_out else Phase.WITHDRAWAL
        if self._is_first_dent:
            return Phase.DEFORMATION if now - self._calm_since_s < _CLIMB_S else Phase.PRE_PUNCTURE
        if self.ruptures and now - self.ruptures[-1].time_s < _RUPTURE_S:
            return Phase.INSERTION
        # Friction, too, makes force rise, but only by a small share of itself.
        steep_n = max(1.5 * faint_n, 0.15 * level_n) * (0.5 if self.phase is Phase.DEFORMATION else 1)
        return Phase.DEFORMATION if rise_n > steep_n and self.climb_n > steep_n else Phase.INSERTION

    def _is_withdrawing(self, level_n: float, rise_n: float, faint_n: float, is_fresh_rupture: bool) -> bool:
        if self.depth_at(self._times[-1]) is not None:
            return self._backing
        if self.phase is Phase.WITHDRAWAL:
            return level_n < faint_n or rise_n < faint_n
        # Tissue relaxes around a needle at rest, but never to half of the force within a moment.
        return level_n < -faint_n or (not is_fresh_rupture and -rise_n > max(level_n, 2 * faint_n))
