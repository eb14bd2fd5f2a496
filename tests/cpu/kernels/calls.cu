#include "alloca.cuh"
#ifndef __CUDACC_RTC__
#include <stdarg.h>
#endif

#define T threadIdx.x

__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__global__ void recursion(int* values) { values[T] = fibonacci(values[T]); }

__device__ __noinline__ double odd_step(int n, bool flip);
__device__ __noinline__ double even_step(int n, bool flip) {
    return n == 0 ? 1 : (flip ? 0.5 : 2) * odd_step(n - 1, !flip) + n;
}
__device__ __noinline__ double odd_step(int n, bool flip) { return n == 0 ? -1 : even_step(n - 1, n % 3 == 0) - flip * n; }
__global__ void mutual_recursion(double* out) { out[T] = even_step(T, false); }

// Each level has an array of its own, which the next one reads through a pointer.
__device__ void merge_sort(short* values, int count) {
    if (count < 2) return;
    short halves[13];
    int middle = count / 2, left = 0, right = middle;
    for (int i = 0; i < count; i++) halves[i] = values[i];
    merge_sort(halves, middle);
    merge_sort(halves + middle, count - middle);
    for (int i = 0; i < count; i++)
        values[i] = halves[right == count || (left < middle && halves[left] < halves[right]) ? left++ : right++];
}
__global__ void recursion_with_arrays(short* rows) { merge_sort(rows + 13 * T, 13); }

__device__ int add(int a, int b) { return a + b; }
__device__ int subtract(int a, int b) { return a - b; }
__device__ int multiply(int a, int b) { return a * b; }
__device__ int again(int a, int b);
__device__ int (*operations[])(int, int) = {add, subtract, multiply, again};
__device__ int again(int a, int b) { return b > 0 ? 1 + operations[b % 4](a, b - 1) : a; }
__global__ void function_pointers(int* values) { values[T] = operations[T % 4](values[T], T); }

struct Shape {
    __device__ virtual float area() const = 0;
    __device__ virtual int corners() const { return 0; }
    __device__ virtual ~Shape() {}
};
struct Square : Shape {
    float side;
    __device__ Square(float side) : side(side) {}
    __device__ float area() const override { return side * side; }
    __device__ int corners() const override { return 4; }
};
struct Disc : Shape {
    float radius;
    __device__ Disc(float radius) : radius(radius) {}
    __device__ float area() const override { return 3 * radius * radius; }
};
__device__ Shape* shapes[64];
__global__ void make_shapes() { shapes[T] = T % 3 ? (Shape*)new Square(T) : new Disc(T); }
__global__ void use_shapes(float* out) {
    out[T] = shapes[T]->area() + shapes[T]->corners();
    delete shapes[T];
}

__device__ __noinline__ void stop_if(bool condition) {
    if (condition) asm volatile("exit;");
}
__global__ void exit_in_a_callee(int* values) {
    stop_if(values[T] % 2);
    values[T] = -1;
}

__global__ void tangled(int* values) {
    int n = values[T], steps = 0;
    if (n % 2) goto odd;
even:
    steps += 1, n /= 2;
    if (n <= 1) goto done;
    if (n % 2 == 0) goto even;
odd:
    switch (n % 5) {
        case 0: steps += 100;
        case 1: n -= 1; break;
        case 3: goto done;
        default: n += 1;
    }
    goto even;
done:
    values[T] = steps;
}

__device__ __noinline__ int weigh(int count, ...) {
    va_list rest;
    va_start(rest, count);
    int sum = 0;
    while (count--) {
        sum += va_arg(rest, int);
        sum *= va_arg(rest, double);
    }
    va_end(rest);
    return sum;
}
__global__ void variadic(int* values) { values[T] = weigh(T % 3, values[T], 2.0, 7, 3.0) + weigh(1, 5, 4.0); }

__global__ void stack_allocation(int* values) {
    int count = 1 + values[T] % 9, sum = 0;
    volatile int* first = (int*)alloca(4 * count);
    volatile int* second = (int*)alloca(4 * count);
    for (int i = 0; i < count; i++) first[i] = i, second[i] = 100;
    for (int i = 0; i < count; i++) sum += first[i] + second[i];
    values[T] = sum;
}
