// Vectors, a camera and a film, for the ray tracer and the photon mapper. Up is y, and the floor is y = 0.
#pragma once

constexpr float FAR = 1e9f;   // The distance to what a ray misses.
constexpr float NEAR = 1e-3f; // A nearer hit is the surface that the ray has just left.

__device__ inline float3 operator+(float3 a, float3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ inline float3 operator-(float3 a, float3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ inline float3 operator*(float3 a, float3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
__device__ inline float3 operator*(float3 a, float s) { return {a.x * s, a.y * s, a.z * s}; }
__device__ inline void operator+=(float3& a, float3 b) { a = a + b; }
__device__ inline float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ inline float3 unit(float3 a) { return a * rsqrtf(dot(a, a)); }
__device__ inline float3 mix(float3 a, float3 b, float t) { return a + (b - a) * t; }
__device__ inline float3 reflect(float3 d, float3 normal) { return d - normal * (2 * dot(d, normal)); }

struct Ray {
    float3 origin, direction;
    __device__ float3 at(float distance) const { return origin + direction * distance; }
};

__device__ inline float to_floor(Ray ray)
{
    return ray.direction.y < -1e-6f ? -ray.origin.y / ray.direction.y : FAR;
}

// For a ray that starts outside the sphere.
__device__ inline float to_sphere(Ray ray, float3 centre, float radius)
{
    float3 towards = centre - ray.origin;
    float along = dot(towards, ray.direction);
    float inside = radius * radius - dot(towards, towards) + along * along;
    return along > 0 && inside > 0 ? along - sqrtf(inside) : FAR;
}

// The share of light that a surface reflects, by Schlick's approximation.
__device__ inline float fresnel(float head_on, float cosine)
{
    float c = 1 - cosine;
    return head_on + (1 - head_on) * (c * c) * (c * c) * c;
}

// The ray through (x, y) of a w by h picture, from a camera that faces +z and is tilted down by `slope`.
__device__ inline Ray camera(float3 eye, float slope, float x, float y, int w, int h)
{
    float3 forward = unit({0, -slope, 1}), up = {0, forward.z, -forward.y}, right = {1, 0, 0};
    float pixel = 0.6f / h;
    return {eye, unit(forward + right * ((x - 0.5f * w) * pixel) + up * ((0.5f * h - y) * pixel))};
}

// Bright light saturates gently, and the square root is the screen's gamma.
__device__ inline unsigned char expose(float light) { return 255 * sqrtf(1 - __expf(-light)) + 0.5f; }

__device__ inline uchar3 expose(float3 light) { return {expose(light.x), expose(light.y), expose(light.z)}; }
