// Textures and surfaces, in every shape, format, addressing mode and filter.
#include "check.h"
#include <cuda_fp16.h>
#include <random>
#include <string>
#include <vector>

const int COUNT = 512;
std::mt19937 dice(1);
float4 *at, *out;

template <class F> __global__ void apply(F fetch, cudaTextureObject_t object, float4 *at, float4 *out) {
    auto result = fetch(object, at[threadIdx.x], threadIdx.x);
    out[threadIdx.x] = {};
    *(decltype(result) *)&out[threadIdx.x] = result;
}
#define FETCH(...) [] __device__(cudaTextureObject_t o, float4 p, int t) { return __VA_ARGS__; }

// Filtering with coordinates on eighths of a texel, and floats that are small whole numbers, is exact.
void place(float scale) {
    auto any = [&] { return (int(dice() % 200) - 60) / 8.f * scale; };
    for (int i = 0; i < COUNT; ++i) at[i].x = any(), at[i].y = any(), at[i].z = any(), at[i].w = any();
}

std::vector<char> contents(cudaChannelFormatDesc format, size_t texels) {
    std::vector<char> bytes(texels * (format.x + format.y + format.z + format.w) / 8);
    for (size_t i = 0; i < bytes.size(); i += format.x / 8) {
        float real = int(dice() % 64) - 20;
        __half narrow = real;
        unsigned whole = dice();
        memcpy(&bytes[i], format.f != cudaChannelFormatKindFloat ? (void *)&whole : format.x == 16 ? (void *)&narrow : &real, format.x / 8);
    }
    return bytes;
}

void fill(cudaArray_t array) {
    cudaChannelFormatDesc format;
    cudaMemcpy3DParms copy = {};
    cudaArrayGetInfo(&format, &copy.extent, nullptr, array);
    auto &[width, height, depth] = copy.extent;
    height += !height, depth += !depth;
    auto bytes = contents(format, width * height * depth);
    copy.srcPtr = {bytes.data(), bytes.size() / height / depth, width, height}, copy.dstArray = array, copy.kind = cudaMemcpyHostToDevice;
    cudaMemcpy3D(&copy);
}

cudaResourceDesc array(cudaChannelFormatDesc format, cudaExtent extent, unsigned flags = 0) {
    cudaResourceDesc resource = {cudaResourceTypeArray};
    cudaMalloc3DArray(&resource.res.array.array, &format, extent, flags);
    fill(resource.res.array.array);
    return resource;
}

template <class F> void sample(std::string name, cudaResourceDesc resource, cudaTextureDesc how, F fetch) {
    cudaTextureObject_t texture;
    if (cudaError_t error = cudaCreateTextureObject(&texture, &resource, &how, nullptr)) return (void)printf("%s %s\n", name.c_str(), cudaGetErrorName(error));
    place(how.normalizedCoords ? 1 / 8.f : 1);
    apply<<<1, COUNT>>>(fetch, texture, at, out);
    report(name.c_str(), out, COUNT * sizeof *out);
    cudaDestroyTextureObject(texture);
}

template <class F> void in_all_modes(std::string name, cudaResourceDesc resource, F fetch) {
    for (int mode = 0; mode < 16; ++mode) {
        cudaTextureDesc how = {};
        for (int axis = 0; axis < 3; ++axis) how.addressMode[axis] = cudaTextureAddressMode((mode + axis) % 4);
        how.filterMode = cudaTextureFilterMode(mode / 4 % 2), how.normalizedCoords = mode / 8;
        how.borderColor[0] = 5, how.borderColor[1] = 6, how.borderColor[2] = 7, how.borderColor[3] = 8;
        sample(name + " mode " + std::to_string(mode), resource, how, fetch);
    }
}

template <class F> void on_surface(const char *name, cudaResourceDesc resource, F body) {
    cudaSurfaceObject_t surface;
    cudaCreateSurfaceObject(&surface, &resource);
    apply<<<1, COUNT>>>(body, surface, at, out);
    report(name, out, COUNT * sizeof *out);
    cudaDestroySurfaceObject(surface);
}

int main(int argc, char **argv) {
    dump = argc > 1 ? fopen(argv[1], "wb") : nullptr;
    at = managed<float4>(COUNT), out = managed<float4>(COUNT);
    auto one = cudaCreateChannelDesc<float>(), four = cudaCreateChannelDesc<float4>();
    in_all_modes("1d", array(four, {8, 0, 0}), FETCH(tex1D<float4>(o, p.x)));
    in_all_modes("2d", array(one, {8, 4, 0}), FETCH(tex2D<float4>(o, p.x, p.y)));
    in_all_modes("3d", array(one, {8, 4, 2}), FETCH(tex3D<float>(o, p.x, floorf(p.y * 8) / 8, p.z)));
    in_all_modes("layers", array(one, {8, 4, 3}, cudaArrayLayered), FETCH(tex2DLayered<float>(o, p.x, p.y, t % 4)));
    cudaTextureDesc plain = {{cudaAddressModeClamp, cudaAddressModeClamp}}, linear = plain, scaled = plain, unit = plain;
    linear.filterMode = cudaFilterModeLinear, scaled.readMode = cudaReadModeNormalizedFloat, unit.normalizedCoords = 1;
    sample("1d layers", array(one, {8, 0, 3}, cudaArrayLayered), linear, FETCH(tex1DLayered<float>(o, p.x, t % 3)));
    sample("weights", array(one, {8, 0, 0}), linear, FETCH(tex1D<float>(o, t * 0.01371f)));
    sample("cube", array(one, {4, 4, 6}, cudaArrayCubemap), unit, FETCH(texCubemap<float>(o, p.x - .51f, p.y - .523f, p.z - .537f)));
    sample("gather", array(four, {8, 4, 0}, cudaArrayTextureGather), plain, FETCH(tex2Dgather<float4>(o, p.x, p.y, 2)));
    sample("half", array(cudaCreateChannelDescHalf2(), {8, 4, 0}), plain, FETCH(tex2D<float4>(o, p.x, p.y)));
    sample("char", array(cudaCreateChannelDesc<char2>(), {8, 4, 0}), plain, FETCH(tex2D<int4>(o, p.x, p.y)));
    sample("ushort", array(cudaCreateChannelDesc<ushort4>(), {8, 4, 0}), plain, FETCH(tex2D<uint4>(o, p.x, p.y)));
    sample("scaled uchar", array(cudaCreateChannelDesc<uchar4>(), {8, 8, 0}), scaled, FETCH(tex2D<float4>(o, p.x, p.y)));
    sample("scaled char", array(cudaCreateChannelDesc<char4>(), {8, 8, 0}), scaled, FETCH(tex2D<float4>(o, p.x, p.y)));
    sample("scaled short", array(cudaCreateChannelDesc<short2>(), {8, 8, 0}), scaled, FETCH(tex2D<float2>(o, p.x, p.y)));
    sample("filtered int", array(cudaCreateChannelDesc<int>(), {8, 8, 0}), linear, FETCH(0));
    sample("scaled float", array(one, {8, 8, 0}), scaled, FETCH(0));

    cudaResourceDesc memory = {cudaResourceTypeLinear}, levels = {cudaResourceTypeMipmappedArray};
    void *device;
    cudaMalloc(&device, 4096);
    cudaMemcpy(device, contents(one, 1024).data(), 4096, cudaMemcpyHostToDevice);
    memory.res.linear = {device, cudaCreateChannelDesc<float2>(), 800};
    sample("linear", memory, plain, FETCH(tex1Dfetch<float2>(o, t - 9)));
    for (size_t size : {8192, 64 << 20}) {
        memory.res.linear.sizeInBytes = size;
        sample("past its allocation, " + std::to_string(size), memory, plain, FETCH(tex1Dfetch<float2>(o, t % 512)));
    }
    memory.resType = cudaResourceTypePitch2D, memory.res.pitch2D = {device, one, 9, 5, 512};
    sample("pitched", memory, linear, FETCH(tex2D<float>(o, p.x, p.y)));
    memory.res.pitch2D.height = 16;
    sample("pitched past its allocation", memory, plain, FETCH(tex2D<float>(o, t % 9, t % 5)));
    cudaMallocMipmappedArray(&levels.res.mipmap.mipmap, &one, {8, 8, 0}, 3);
    for (int level = 0; level < 3; ++level) {
        cudaArray_t own;
        cudaGetMipmappedArrayLevel(&own, levels.res.mipmap.mipmap, level);
        fill(own);
    }
    unit.maxMipmapLevelClamp = 2;
    sample("level", levels, unit, FETCH(tex2DLod<float>(o, p.x, p.y, t % 16 / 4.f + .125f)));
    unit.mipmapFilterMode = cudaFilterModeLinear;
    sample("between levels", levels, unit, FETCH(tex2DLod<float>(o, p.x, p.y, t % 16 / 4.f)));

    auto plane = array(one, {32, 16, 0}, cudaArraySurfaceLoadStore), volume = array(cudaCreateChannelDesc<uchar2>(), {8, 8, 4}, cudaArraySurfaceLoadStore);
    on_surface("write", plane, FETCH(surf2Dwrite(t * 1.5f, o, t % 32 * 8, t / 32 + 3, cudaBoundaryModeZero), 0));
    on_surface("zero", plane, FETCH(surf2Dread<float>(o, (t % 40 - 4) * 4, t / 24 - 2, cudaBoundaryModeZero)));
    on_surface("clamp", volume, FETCH(surf3Dread<uchar2>(o, (t % 12 - 2) * 2, t / 12 % 10, t / 100, cudaBoundaryModeClamp)));
    on_surface("layer", array(four, {8, 4, 3}, cudaArrayLayered | cudaArraySurfaceLoadStore), FETCH(surf2DLayeredread<float4>(o, t % 8 * 16, t / 8 % 4, t % 3)));
    SHOW(cudaMemcpy2DFromArray(out, 64, plane.res.array.array, 16, 2, 48, 5, cudaMemcpyDefault));
    report("copied", out, 5 * 64);
    SHOW(cudaMemcpy2DFromArray(out, 64, plane.res.array.array, 96, 2, 48, 5, cudaMemcpyDefault));
    SHOW(cudaFreeArray(plane.res.array.array));
}
