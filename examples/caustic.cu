// Photon mapping: a glass ball and a gold ring on a table, in low sunlight. `scatter` records where photons
// from the sun land, and `render` lights the table by their density. Shadows are where none landed.
#include "optics.cuh"

constexpr float TABLE = 10;     // The photon map covers a square of this side, around the origin.
constexpr float FULL = 1024;    // A photon's energy. Whole numbers add up alike in any order; floats do not.
constexpr float BALL_RADIUS = 0.75f, RING_RADIUS = 1.45f, RING_HEIGHT = 0.52f;
constexpr int BOUNCES = 6;

__device__ float3 ball() { return {0.95f, BALL_RADIUS, -1.15f}; }
__device__ float3 ring() { return {-1.4f, 0, 0.2f}; }
__device__ float3 sunlight() { return unit({0.85f, -0.47f, 0.2f}); }
__device__ float pick(float3 rgb, int channel) { return channel == 0 ? rgb.x : channel == 1 ? rgb.y : rgb.z; }

// The ring is a thin upright cylinder, which a ray can meet from either side.
__device__ float to_ring(Ray ray)
{
    const float3 flat = {1, 0, 1};
    float3 towards = (ring() - ray.origin) * flat, direction = ray.direction * flat;
    float a = dot(direction, direction), b = dot(towards, direction);
    float inside = b * b - a * (dot(towards, towards) - RING_RADIUS * RING_RADIUS);
    if (inside <= 0) return FAR;
    float first = (b - sqrtf(inside)) / a, second = (b + sqrtf(inside)) / a;
    if (first > NEAR && ray.at(first).y < RING_HEIGHT) return first;
    return second > NEAR && ray.at(second).y < RING_HEIGHT ? second : FAR;
}

// Snell's law. The normal faces the ray, and `ratio` is the old index over the new.
__device__ float3 refract(float3 direction, float3 normal, float ratio)
{
    float cosine = -dot(direction, normal);
    float bent = sqrtf(fmaxf(1 - ratio * ratio * (1 - cosine * cosine), 0));
    return direction * ratio + normal * (ratio * cosine - bent);
}

__device__ float sky(float3 direction, int channel)
{
    float sun = __expf(60 * (-dot(direction, sunlight()) - 1));
    return pick({0.16f, 0.22f, 0.36f}, channel) * (0.3f + 2 * fmaxf(direction.y, 0)) + 30 * sun;
}

struct Path {
    bool landed;
    float3 point; // On the table.
    float share;  // What is left of the light.
    float glints; // What the camera sees along the way, of the sky and of sheen.
};

// Follows light of one colour through glass and off gold. Photons and the camera's rays go alike.
__device__ Path follow(Ray ray, int channel)
{
    float share = 1, glints = 0;
    for (int bounce = 0; bounce < BOUNCES; bounce++) {
        float table = to_floor(ray), glass = to_sphere(ray, ball(), BALL_RADIUS), gold = to_ring(ray);
        if (gold < fminf(glass, table)) {
            float3 point = ray.at(gold);
            float3 normal = unit((point - ring()) * float3{1, 0, 1});
            float facing = dot(normal, sunlight());
            share *= pick({0.95f, 0.62f, 0.2f}, channel);
            glints += share * (0.05f + 0.4f * facing * facing * facing * facing); // A brushed sheen.
            ray = {point, reflect(ray.direction, normal)};
        } else if (glass < table) {
            float index = 1.4f + 0.025f * channel; // Blue bends most, which fringes the focus with colour.
            float3 entry = ray.at(glass), normal = unit(entry - ball());
            float reflected = fresnel(0.04f, -dot(ray.direction, normal));
            glints += share * reflected * sky(reflect(ray.direction, normal), channel);
            share *= (1 - reflected) * (1 - reflected) * pick({0.72f, 0.92f, 1}, channel);
            float3 within = refract(ray.direction, normal, 1 / index);
            float3 exit = entry + within * (-2 * BALL_RADIUS * dot(within, normal));
            ray = {exit, refract(within, unit(ball() - exit), index)};
        } else if (table < FAR) {
            return {true, ray.at(table), share, glints};
        } else {
            return {false, {}, 0, glints + share * sky(ray.direction, channel)};
        }
    }
    return {false, {}, 0, glints};
}

// Aims n x n photons of each colour evenly at the table. The map is (3, cells, cells).
__global__ void scatter(int n, int cells, unsigned* map)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
    int channel = blockIdx.z;
    if (i >= n || j >= n) return;

    float3 aim = float3{(i + 0.5f) / n - 0.5f, 0, (j + 0.5f) / n - 0.5f} * TABLE;
    Path path = follow({aim - sunlight() * 5, sunlight()}, channel);
    float u = (path.point.x / TABLE + 0.5f) * cells, v = (path.point.z / TABLE + 0.5f) * cells;
    if (path.landed && u >= 0 && u < cells && v >= 0 && v < cells)
        atomicAdd(&map[(channel * cells + (int)v) * cells + (int)u], (unsigned)(FULL * path.share + 0.5f));
}

// The photons near a point, under a tent two cells wide each way. Open table gives 1.
__device__ float density(float3 point, int n, int cells, const unsigned* plane)
{
    float u = (point.x / TABLE + 0.5f) * cells - 0.5f, v = (point.z / TABLE + 0.5f) * cells - 0.5f;
    if (u < 1 || u >= cells - 2 || v < 1 || v >= cells - 2) return 1;
    float sum = 0;
    for (int row = (int)v - 1; row <= (int)v + 2; row++)
        for (int column = (int)u - 1; column <= (int)u + 2; column++)
            sum += plane[row * cells + column] * (2 - fabsf(column - u)) * (2 - fabsf(row - v));
    return sum / (16 * FULL) * cells / n * cells / n;
}

__global__ void render(int w, int h, int n, int cells, const unsigned* map, unsigned char* picture)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int channel = blockIdx.z;
    if (x >= w || y >= h) return;

    Path path = follow(camera({0.25f, 5.2f, -4.7f}, 1.12f, x + 0.5f, y + 0.5f, w, h), channel);
    float light = path.glints;
    if (path.landed) {
        float3 p = path.point;
        float grout = fmaxf(fabsf(p.x - rintf(p.x)), fabsf(p.z - rintf(p.z)));
        float albedo = (1 - 0.5f * __saturatef(100 * (grout - 0.48f))) / (1 + 0.008f * dot(p, p) * dot(p, p));
        float sun = density(p, n, cells, map + channel * cells * cells);
        float3 lit = float3{0.012f, 0.018f, 0.036f} + float3{0.2f, 0.195f, 0.19f} * sun;
        light += path.share * albedo * pick(lit, channel);
    }
    picture[((size_t)y * w + x) * 3 + channel] = expose(light);
}
