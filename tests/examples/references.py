"""The examples' answers in NumPy. They share scenes with the kernels but no code, and work in float64."""

import numpy as np

UP = np.array([0.0, 1.0, 0.0])


def mandelbrot(size, centre, span, limit):
    w, h = size
    c = centre + ((np.arange(w) - (w - 1) / 2) - 1j * (np.arange(h)[:, None] - (h - 1) / 2)) * span / w
    z, steps = np.zeros_like(c), np.zeros(c.shape)
    for n in range(1, limit + 1):
        z = np.where(steps == 0, z * z + c, 0)
        escaped = abs(z) > 256
        steps[escaped] = n + 1 - np.log2(np.log(abs(z[escaped])) / np.log(256))
    return steps


def automaton(cells, steps, threshold=3):
    """The last cells, and the counts after each step."""
    counts = []
    for _ in range(steps):
        victor = (cells + 1) % 3
        around = [np.roll(cells, (dy, dx), (0, 1)) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx]
        cells = np.where(
            sum((other == victor).view(np.uint8) for other in around) >= threshold, victor, cells
        )
        counts.append([np.count_nonzero(cells == kind) for kind in range(3)])
    return cells, np.array(counts)


def ray_traced(size, samples, lamp, spheres, skip=1):
    """Every `skip`th pixel of a frame, each way."""
    w, h = size
    y, x = np.mgrid[:h:skip, :w:skip]
    offsets = (np.arange(samples) + 0.5) / samples
    rays = [_camera((0, 3.1, -7.7), 0.26, x + dx, y + dy, size) for dx in offsets for dy in offsets]
    light = np.mean([_radiance(*ray, np.array(lamp), spheres, depth=4) for ray in rays], axis=0)
    return _exposed(light).reshape(*x.shape, 3)


def _radiance(origin, direction, lamp, spheres, depth):
    if not depth:
        return np.zeros_like(origin)
    lamplight = np.array([1, 0.82, 0.6])
    distances = [_sphere(origin, direction, s["centre"], s["radius"]) for s in spheres]
    distances = np.array([*distances, _floor(origin, direction)])
    nearest, distance = distances.argmin(axis=0), distances.min(axis=0)

    closest = origin + direction * _dot(lamp - origin, direction).clip(0, distance)[:, None]
    nearness = 0.14**2 / (_dot(lamp - closest, lamp - closest) + 0.005)
    horizon = np.exp(-6 * abs(direction[:, 1:2]))
    sky = horizon * (0.05, 0.04, 0.11) + (1 - horizon) * (0.004, 0.008, 0.03)
    clear = np.exp(-0.0012 * distance**2)[:, None]
    light = np.outer(nearness * (0.6 + nearness), lamplight) + (1 - clear) * sky

    hit = np.isfinite(distance)
    direction, nearest = direction[hit], nearest[hit]
    point = origin[hit] + direction * distance[hit, None]
    on_floor, ball = nearest == len(spheres), spheres[nearest % len(spheres)]
    normal = np.where(on_floor[:, None], UP, _unit(point - ball["centre"]))
    pale = (np.floor(point[:, :1] + 0.5) + np.floor(point[:, 2:])) % 2 == 1
    colour = np.where(on_floor[:, None], np.where(pale, 0.55, (0.14, 0.16, 0.2)), ball["colour"])
    mirror = _schlick(np.where(on_floor, 0.12, ball["mirror"]), -_dot(direction, normal))[:, None]
    point += 1e-3 * normal

    to_lamp, lamp_distance = _unit(lamp - point), np.linalg.norm(lamp - point, axis=1)
    lit = _dot(normal, to_lamp).clip(0) * 42 / (lamp_distance**2 + 4)
    for sphere in spheres:
        along = _dot(sphere["centre"] - point, to_lamp)
        gap = np.linalg.norm(np.cross(sphere["centre"] - point, to_lamp), axis=1) - sphere["radius"]
        between = (along > 0) & (along < lamp_distance)
        beam_width = 2 * 0.14 * along[between] / lamp_distance[between]
        lit[between] *= (0.5 + gap[between] / beam_width).clip(0, 1)
    diffuse = colour * (np.outer(lit, lamplight) + np.array([0.05, 0.06, 0.11]))
    reflected = _radiance(point, _mirrored(direction, normal), lamp, spheres, depth - 1)
    light[hit] += clear[hit] * ((1 - mirror) * diffuse + mirror * reflected)
    return light


TABLE = 10
BALL, BALL_RADIUS = np.array([0.95, 0.75, -1.15]), 0.75
RING, RING_RADIUS, RING_HEIGHT = np.array([-1.4, 0, 0.2]), 1.45, 0.52
SUNLIGHT = np.array([0.85, -0.47, 0.2]) / np.linalg.norm([0.85, -0.47, 0.2])


def photon_map(cells, photons):
    """(3, cells, cells), where open table is 1."""
    aims = ((np.arange(cells * photons) + 0.5) / (cells * photons) - 0.5) * TABLE
    x, z = (axis.ravel() for axis in np.meshgrid(aims, aims))
    origin = np.column_stack([x, 0 * x, z]) - 5 * SUNLIGHT
    planes = []
    for channel in range(3):
        point, share, _ = _follow(origin, np.tile(SUNLIGHT, (len(x), 1)), channel)
        extent = [(-TABLE / 2, TABLE / 2)] * 2
        planes.append(np.histogram2d(point[:, 2], point[:, 0], cells, extent, weights=share)[0])
    return np.array(planes) / photons**2


def caustic(size, planes):
    w, h = size
    y, x = np.mgrid[:h, :w] + 0.5
    cells, light = planes.shape[1], []
    for channel, plane in enumerate(planes):
        point, share, glints = _follow(*_camera((0.25, 5.2, -4.7), 1.12, x, y, size), channel)
        flat = point[:, ::2]
        places = (flat / TABLE + 0.5) * cells - 0.5
        across, down = ((2 - abs(np.arange(cells) - place[:, None])).clip(0) / 4 for place in places.T)
        mapped = ((places >= 1) & (places < cells - 2)).all(axis=1)
        sun = np.where(mapped, _dot(down @ plane, across), 1)
        grout = np.interp(abs(flat - flat.round()).max(axis=1), (0.48, 0.49), (1, 0.5))
        albedo = grout / (1 + 0.008 * _dot(flat, flat) ** 2)
        lit = (0.012, 0.018, 0.036)[channel] + (0.2, 0.195, 0.19)[channel] * sun
        light.append(glints + share * albedo * lit)
    return _exposed(np.column_stack(light)).reshape(h, w, 3)


def _follow(origin, direction, channel, depth=6):
    """Where each ray lands, the share of it that does, and the light that it meets on the way."""
    landing, share, glints = np.zeros_like(origin), np.zeros(len(origin)), np.zeros(len(origin))
    if not depth:
        return landing, share, glints

    def sky(d):
        glow = (0.16, 0.22, 0.36)[channel] * (0.3 + 2 * d[:, 1].clip(0))
        return glow + 30 * np.exp(-60 * (1 + d @ SUNLIGHT))

    def go_on(rays, start, heading, kept, seen):
        landing[rays], later_share, later_glints = _follow(start, heading, channel, depth - 1)
        share[rays], glints[rays] = kept * later_share, seen + kept * later_glints

    distances = [_floor(origin, direction), _sphere(origin, direction, BALL, BALL_RADIUS)]
    distances = np.array([*distances, _ring(origin, direction)])
    missed = np.isinf(distances).all(axis=0)
    table, glass, gold = (~missed & (distances.argmin(axis=0) == k) for k in range(3))
    point = origin + direction * np.where(missed, 0, distances.min(axis=0))[:, None]
    glints[missed] = sky(direction[missed])
    landing[table], share[table] = point[table], 1

    normal, kept = _unit((point[gold] - RING) * (1, 0, 1)), (0.95, 0.62, 0.2)[channel]
    sheen = kept * (0.05 + 0.4 * (normal @ SUNLIGHT) ** 4)
    go_on(gold, point[gold], _mirrored(direction[gold], normal), kept, sheen)

    # By angles: a ray leaves a ball pi - 2r round from where it entered, at its angle of incidence, i.
    heading, normal = direction[glass], _unit(point[glass] - BALL)
    i = np.arccos((-_dot(heading, normal)).clip(0, 1))[:, None]
    turn = np.pi - 2 * np.arcsin(np.sin(i) / (1.4 + 0.025 * channel))
    tangent = _unit(heading + normal * np.cos(i))
    leaves_at = BALL + BALL_RADIUS * (normal * np.cos(turn) + tangent * np.sin(turn))
    reflected = _schlick(0.04, np.cos(i[:, 0]))
    kept, seen = (1 - reflected) ** 2 * (0.72, 0.92, 1)[channel], reflected * sky(_mirrored(heading, normal))
    go_on(glass, leaves_at, normal * np.cos(turn + i) + tangent * np.sin(turn + i), kept, seen)
    return landing, share, glints


def _camera(eye, slope, x, y, size):
    w, h = size
    level = np.column_stack([x.ravel() - w / 2, h / 2 - y.ravel(), np.full(x.size, h / 0.6)])
    sine, cosine = np.sin(np.arctan(slope)), np.cos(np.arctan(slope))
    direction = _unit(level @ [[1, 0, 0], [0, cosine, sine], [0, -sine, cosine]])
    return np.tile(np.array(eye, float), (x.size, 1)), direction


def _roots(offset, direction, radius):
    """Both t for which |offset + t direction| is the radius, or NaN."""
    a, b, c = _dot(direction, direction), 2 * _dot(offset, direction), _dot(offset, offset) - radius**2
    with np.errstate(invalid="ignore"):
        return (-b + np.outer((-1, 1), np.sqrt(b * b - 4 * a * c))) / (2 * a)


def _sphere(origin, direction, centre, radius):
    first, _ = _roots(origin - centre, direction, radius)
    return np.where(first > 0, first, np.inf)


def _ring(origin, direction):
    t = _roots((origin - RING)[:, ::2], direction[:, ::2], RING_RADIUS)
    return np.where((t > 1e-3) & (origin[:, 1] + t * direction[:, 1] < RING_HEIGHT), t, np.inf).min(axis=0)


def _floor(origin, direction):
    with np.errstate(divide="ignore"):
        return np.where(direction[:, 1] < 0, -origin[:, 1] / direction[:, 1], np.inf)


def _schlick(head_on, cosine):
    return head_on + (1 - head_on) * (1 - cosine) ** 5


def _mirrored(direction, normal):
    return direction - 2 * _dot(direction, normal)[:, None] * normal


def _exposed(light):
    return np.rint(255 * np.sqrt(-np.expm1(-light)))


def _dot(a, b):
    return (a * b).sum(axis=-1)


def _unit(a):
    return a / np.linalg.norm(a, axis=-1, keepdims=True)


def looks_like(picture, expected):
    """Rounding moves a level by one, and may put the odd ray on the other side of an edge."""
    difference = abs(picture - expected)
    return picture.shape == expected.shape and (difference > 1).mean() < 0.003 and difference.mean() < 0.1
