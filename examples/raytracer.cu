// Whitted's ray tracing: spheres on a polished floor, under one lamp.
#include "optics.cuh"

struct __align__(16) Sphere {
    float3 centre;
    float radius;
    float3 colour;
    float mirror; // The share of light reflected head-on.
};

constexpr int BOUNCES = 4;
constexpr float LAMP_RADIUS = 0.14f, LAMP_POWER = 42;

__device__ float3 sky(float3 direction)
{
    return mix({0.004f, 0.008f, 0.03f}, {0.05f, 0.04f, 0.11f}, __expf(-6 * fabsf(direction.y)));
}

// The lamp and its halo, as seen along the first `distance` of a ray.
__device__ float halo(Ray ray, float distance, float3 lamp)
{
    float3 miss = lamp - ray.at(fminf(fmaxf(dot(lamp - ray.origin, ray.direction), 0), distance));
    float nearness = __fdividef(LAMP_RADIUS * LAMP_RADIUS, dot(miss, miss) + 0.005f);
    return nearness * (0.6f + nearness);
}

// How much of the lamp shows past the spheres. It has a size, so shadows soften away from what casts them.
__device__ float visibility(Ray ray, float distance, int count, const Sphere* spheres)
{
    float seen = 1;
    for (int i = 0; i < count; i++) {
        float3 towards = spheres[i].centre - ray.origin;
        float along = dot(towards, ray.direction);
        if (along > 0 && along < distance) {
            float gap = sqrtf(fmaxf(dot(towards, towards) - along * along, 0)) - spheres[i].radius;
            seen *= __saturatef(0.5f + __fdividef(gap * distance, 2 * LAMP_RADIUS * along));
        }
    }
    return seen;
}

__device__ float3 trace(Ray ray, float3 lamp, int count, const Sphere* spheres)
{
    const float3 lamplight = {1, 0.82f, 0.6f}, ambient = {0.05f, 0.06f, 0.11f};
    float3 light = {0, 0, 0}, share = {1, 1, 1};
    for (int bounce = 0; bounce < BOUNCES; bounce++) {
        float distance = to_floor(ray);
        int nearest = -1;
        for (int i = 0; i < count; i++) {
            float d = to_sphere(ray, spheres[i].centre, spheres[i].radius);
            if (d < distance) distance = d, nearest = i;
        }
        float clear = __expf(-0.0012f * distance * distance); // Haze hides the far floor, and all of a miss.
        light += share * (lamplight * halo(ray, distance, lamp) + sky(ray.direction) * (1 - clear));
        if (distance == FAR) break;
        share = share * clear;

        float3 point = ray.at(distance), normal = {0, 1, 0}, colour;
        float mirror = 0.12f;
        if (nearest >= 0) {
            normal = unit(point - spheres[nearest].centre);
            colour = spheres[nearest].colour, mirror = spheres[nearest].mirror;
        } else {
            bool pale = (int)(floorf(point.x + 0.5f) + floorf(point.z)) & 1;
            colour = pale ? float3{0.55f, 0.55f, 0.55f} : float3{0.14f, 0.16f, 0.2f};
        }
        mirror = fresnel(mirror, -dot(ray.direction, normal));
        point += normal * NEAR;

        float3 to_lamp = lamp - point;
        float square = dot(to_lamp, to_lamp), inverse = rsqrtf(square);
        float lit = fmaxf(dot(normal, to_lamp), 0) * inverse * LAMP_POWER / (square + 4);
        if (lit > 0) lit *= visibility({point, to_lamp * inverse}, square * inverse, count, spheres);
        light += share * colour * (ambient + lamplight * lit) * (1 - mirror);

        share = share * mirror;
        ray = {point, reflect(ray.direction, normal)};
    }
    return light;
}

// Each pixel is the mean of samples x samples rays.
__global__ void render(int w, int h, int samples, float3 lamp, int count, const Sphere* spheres,
                       uchar3* frame)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= w || y >= h) return;

    float3 light = {0, 0, 0};
    float step = 1.0f / samples;
    for (int row = 0; row < samples; row++)
        for (int column = 0; column < samples; column++) {
            float u = x + (column + 0.5f) * step, v = y + (row + 0.5f) * step;
            light += trace(camera({0, 3.1f, -7.7f}, 0.26f, u, v, w, h), lamp, count, spheres);
        }
    frame[(size_t)y * w + x] = expose(light * (step * step));
}
