/* The CUDA calls whose answers matter to torch. runtime.py makes every other call succeed. */
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#define __CUDA_RUNTIME_H__ /* cuDNN 8 includes that header, which needs nvcc's */
#include <cudnn.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    MIB = 1 << 20,
    MOST_DEVICES = 8,
    LARGEST_COPY = 64 << 10, /* so that the pages of large tensors are never touched */
};

/* Cards */

static struct { size_t capacity, in_use; } cards[MOST_DEVICES];
static int card_count, capability;
static __thread int current;
static __thread cudaError_t pending;

static long from_environment(const char *name, long usual) {
    return getenv(name) ? atol(getenv(name)) : usual;
}

void simulated_card_resize(int device, size_t mib) { cards[device].capacity = mib * MIB; }

/* Only before torch's first use of the card, because torch remembers what it was told. */
void simulated_card_set_capability(int major_minor) { capability = major_minor; }

__attribute__((constructor)) static void plug_in(void) {
    card_count = from_environment("SIMULATED_CARD_DEVICES", 1);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && !*visible) card_count = 0; /* as in a worker that a job on the card starts */
    capability = from_environment("SIMULATED_CARD_CAPABILITY", 86);
    for (int device = 0; device < MOST_DEVICES; device++)
        simulated_card_resize(device, from_environment("SIMULATED_CARD_MIB", 24576));
}

static cudaError_t fail(cudaError_t error) { return pending = error; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = pending;
    pending = cudaSuccess;
    return error;
}

cudaError_t cudaSetDevice(int device) {
    if (device < 0 || device >= card_count) return fail(cudaErrorInvalidDevice);
    current = device;
    return cudaSuccess;
}

#define ANSWER(call, type, value) \
    cudaError_t call(type *answer) { *answer = value; return cudaSuccess; }

ANSWER(cudaGetDevice, int, current)
ANSWER(cudaGetDeviceCount, int, card_count)
ANSWER(cudaDriverGetVersion, int, CUDART_VERSION)
ANSWER(cudaRuntimeGetVersion, int, CUDART_VERSION)

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *out, int device) {
    if (device < 0 || device >= card_count) return fail(cudaErrorInvalidDevice);
    memset(out, 0, sizeof *out);
    strcpy(out->name, "Simulated card");
    out->totalGlobalMem = cards[device].capacity;
    out->major = capability / 10;
    out->minor = capability % 10;
    /* The rest is an A10's. It sizes launches, and the small buffers of reductions. */
    out->multiProcessorCount = 72;
    out->warpSize = 32;
    out->maxThreadsPerBlock = out->maxThreadsDim[0] = out->maxThreadsDim[1] = 1024;
    out->maxThreadsDim[2] = 64;
    out->maxGridSize[0] = INT32_MAX;
    out->maxGridSize[1] = out->maxGridSize[2] = UINT16_MAX;
    out->maxThreadsPerMultiProcessor = 1536;
    out->maxBlocksPerMultiProcessor = 16;
    out->regsPerBlock = out->regsPerMultiprocessor = 64 << 10;
    out->sharedMemPerBlock = 48 << 10;
    out->sharedMemPerBlockOptin = 99 << 10;
    out->sharedMemPerMultiprocessor = 100 << 10;
    out->l2CacheSize = 6 * MIB;
    return cudaSuccess;
}

/* CUDA's headers rename that function from version to version. */
void simulated_card_describe(struct cudaDeviceProp *out, int device) {
    cudaGetDeviceProperties(out, device);
}

cudaError_t cudaDeviceGetAttribute(int *out, enum cudaDeviceAttr which, int device) {
    struct cudaDeviceProp card;
    cudaError_t error = cudaGetDeviceProperties(&card, device);
    if (error) return error;
    *out = which == cudaDevAttrComputeCapabilityMajor             ? card.major
           : which == cudaDevAttrComputeCapabilityMinor           ? card.minor
           : which == cudaDevAttrMultiProcessorCount              ? card.multiProcessorCount
           : which == cudaDevAttrWarpSize                         ? card.warpSize
           : which == cudaDevAttrMaxGridDimX                      ? card.maxGridSize[0]
           : which == cudaDevAttrMaxGridDimY                      ? card.maxGridSize[1]
           : which == cudaDevAttrMaxSharedMemoryPerBlock          ? (int)card.sharedMemPerBlock
           : which == cudaDevAttrMaxSharedMemoryPerBlockOptin     ? (int)card.sharedMemPerBlockOptin
           : which == cudaDevAttrMaxThreadsPerMultiProcessor      ? card.maxThreadsPerMultiProcessor
                                                                  : card.maxThreadsPerBlock;
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) { return *can = 0; }

int cuCtxGetCurrent(void **context) {
    *context = &cards[current];
    return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    *is_active = 1;
    return *flags = 0;
}

/* Device memory is address space that the kernel backs only once it is written. */

struct segment {
    struct segment *older;
    uintptr_t address;
    size_t bytes;
    int device;
};

static struct segment *newest;
static pthread_mutex_t segments_lock = PTHREAD_MUTEX_INITIALIZER;
/* Torch's allocator breaks ties by address, so addresses must come in the same order each run. */
static uintptr_t next_address = (uintptr_t)1 << 44;

cudaError_t cudaMalloc(void **out, size_t bytes) {
    *out = NULL;
    if (!bytes) return cudaSuccess;
    pthread_mutex_lock(&segments_lock);
    if (cards[current].in_use + bytes <= cards[current].capacity) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        *out = mmap((void *)next_address, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
        if (*out == MAP_FAILED) {
            perror("The simulated card got no address space");
            abort();
        }
        madvise(*out, bytes, MADV_NOHUGEPAGE);
        next_address += (bytes / (2 * MIB) + 2) * 2 * MIB;
        struct segment *made = malloc(sizeof *made);
        *made = (struct segment){newest, (uintptr_t)*out, bytes, current};
        newest = made;
        cards[current].in_use += bytes;
    }
    pthread_mutex_unlock(&segments_lock);
    return *out ? cudaSuccess : fail(cudaErrorMemoryAllocation);
}

static struct segment **link_to(const void *inside) {
    struct segment **link = &newest;
    while (*link && (uintptr_t)inside - (*link)->address >= (*link)->bytes) link = &(*link)->older;
    return link;
}

cudaError_t cudaFree(void *address) {
    pthread_mutex_lock(&segments_lock);
    struct segment **link = link_to(address), *gone = *link;
    if (gone) {
        *link = gone->older;
        cards[gone->device].in_use -= gone->bytes;
        munmap(address, gone->bytes);
        free(gone);
    }
    pthread_mutex_unlock(&segments_lock);
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *address) {
    pthread_mutex_lock(&segments_lock);
    struct segment *owner = *link_to(address);
    *out = (struct cudaPointerAttributes){
        .type = owner ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered,
        .device = owner ? owner->device : 0,
    };
    pthread_mutex_unlock(&segments_lock);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *capacity) {
    *capacity = cards[current].capacity;
    *available = *capacity > cards[current].in_use ? *capacity - cards[current].in_use : 0;
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **out, size_t bytes, unsigned flags) {
    *out = calloc(bytes, 1);
    return *out ? cudaSuccess : fail(cudaErrorMemoryAllocation);
}

cudaError_t cudaFreeHost(void *address) {
    free(address);
    return cudaSuccess;
}

static cudaError_t transfer(void *target, const void *source, size_t bytes) {
    if (bytes <= LARGEST_COPY) memmove(target, source, bytes);
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *target, const void *source, size_t bytes, enum cudaMemcpyKind way) {
    return transfer(target, source, bytes);
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t bytes, enum cudaMemcpyKind way,
                            cudaStream_t stream) {
    return transfer(target, source, bytes);
}

cudaError_t cudaMemsetAsync(void *target, int byte, size_t bytes, cudaStream_t stream) {
    if (bytes <= LARGEST_COPY) memset(target, byte, bytes);
    return cudaSuccess;
}

/* Streams, events and launches. Work is done as soon as it is queued. */

static int new_handle(void *out) {
    *(void **)out = calloc(256, 1);
    return 0;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *out, unsigned flags, int priority) {
    return new_handle(out);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out, unsigned flags) {
    static uintptr_t made;
    *out = (cudaEvent_t)__atomic_add_fetch(&made, 8, __ATOMIC_RELAXED);
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    *milliseconds = 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *lowest, int *highest) {
    *highest = -3;
    return *lowest = 0;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *out) {
    *out = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *out, const void *kernel) {
    memset(out, 0, sizeof *out);
    out->ptxVersion = out->binaryVersion = capability;
    out->maxThreadsPerBlock = 1024;
    out->numRegs = 40;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *blocks, const void *kernel, int block_size, size_t shared_bytes, unsigned flags) {
    *blocks = 4;
    return cudaSuccess;
}

/* Torch compiles a few kernels on first use. NVIDIA's compiler would crash on this driver. */

void *dlopen(const char *name, int flags) {
    void *(*real)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
    if (name && !strncmp(name, "libnvrtc.so", 11)) name = "libcuda.so.1";
    return real(name, flags); /* must stay a tail call: the search path is the caller's */
}

int nvrtcVersion(int *major, int *minor) {
    *major = CUDART_VERSION / 1000;
    *minor = CUDART_VERSION % 1000 / 10;
    return 0;
}

int nvrtcCreateProgram(void *out) { return new_handle(out); }
int nvrtcGetCUBINSize(void *program, size_t *bytes) { return !(*bytes = 1); }
int nvrtcGetPTXSize(void *program, size_t *bytes) { return !(*bytes = 1); }

/* cuBLAS and cuDNN always have an algorithm, and it wants no scratch memory. */

cudnnStatus_t cudnnCreate(cudnnHandle_t *out) { return new_handle(out); }

/* cuBLAS's headers need more of the toolkit than the wheels ship, so these go untyped. */
int cublasCreate_v2(void *out) { return new_handle(out); }
int cublasLtCreate(void *out) { return new_handle(out); }

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d,
                                   void *preference, int most, void *best, int *found) {
    *found = 1;
    return 0;
}

typedef cudnnTensorDescriptor_t Tensor;
typedef cudnnFilterDescriptor_t Filter;
typedef cudnnConvolutionDescriptor_t Convolution;
typedef cudnnActivationDescriptor_t Activation;

#define NO_SCRATCH(call, ...) \
    cudnnStatus_t call(cudnnHandle_t handle, __VA_ARGS__, size_t *bytes) { return *bytes = 0; }

#define FIRST_ALGORITHM { memset(best, 0, sizeof *best); best->algo = 1; *found = 1; return 0; }

/* The second function is what cudnn_benchmark calls. */
#define DIRECTION(Name, Short, A, B, C)                                                           \
    cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7(                                        \
        cudnnHandle_t handle, A a, B b, Convolution convolution, C c, int most, int *found,       \
        cudnnConvolution##Short##AlgoPerf_t *best) FIRST_ALGORITHM                                \
    cudnnStatus_t cudnnFindConvolution##Name##AlgorithmEx(                                        \
        cudnnHandle_t handle, A a, const void *a_data, B b, const void *b_data,                   \
        Convolution convolution, C c, void *c_data, int most, int *found,                         \
        cudnnConvolution##Short##AlgoPerf_t *best, void *scratch, size_t bytes) FIRST_ALGORITHM   \
    NO_SCRATCH(cudnnGetConvolution##Name##WorkspaceSize, A a, B b, Convolution convolution, C c,  \
               cudnnConvolution##Short##Algo_t algorithm)

DIRECTION(Forward, Fwd, Tensor, Filter, Tensor)
DIRECTION(BackwardData, BwdData, Filter, Tensor, Tensor)
DIRECTION(BackwardFilter, BwdFilter, Tensor, Tensor, Filter)

#define NORMALISATION cudnnBatchNormMode_t mode, cudnnBatchNormOps_t fused

NO_SCRATCH(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, NORMALISATION,
           Activation activation, Tensor x)
NO_SCRATCH(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, NORMALISATION, Tensor x,
           Tensor z, Tensor y, Tensor statistics, Activation activation)
NO_SCRATCH(cudnnGetBatchNormalizationBackwardExWorkspaceSize, NORMALISATION, Tensor x, Tensor y,
           Tensor dy, Tensor dz, Tensor dx, Tensor statistics, Activation activation)
