// Modules, launches and graphs.

#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <vector>

#include "builds.h"
#include "driver.h"
#include "fibers.h"

namespace emulator {
namespace {

// A module has one kernel, so it serves as that kernel's handle too.
struct Module {
    // Null for machine code from the real NVRTC, which loads but cannot be launched.
    const Entry* entry;
    bool is_loaded;
};

// `CUDA_KERNEL_NODE_PARAMS`
struct Shape {
    Module* module;
    unsigned grid[3], block[3], shared_bytes;
    void **parameters, **extra;
};

struct Launch {
    Shape shape;
    // The parameters as they were when the launch was described.
    std::vector<std::vector<char>> values;

    explicit Launch(const Shape& shape) : shape(shape) {
        for (unsigned index = 0; index < shape.module->entry->parameters; index++) {
            const char* value = static_cast<const char*>(shape.parameters[index]);
            values.emplace_back(value, value + shape.module->entry->sizes[index]);
        }
    }

    void operator()() {
        const Entry& entry = *shape.module->entry;
        std::vector<void*> parameters;
        for (auto& value : values) parameters.push_back(value.data());
        const char* why = shape.module->is_loaded ? launch(entry, shape.grid[0], shape.block[0], parameters.data())
                                                  : "a module that was unloaded";
        if (why) fault(std::string(why) + " in " + entry.name);
    }
};

struct Node {
    Launch launch;
    std::vector<Node*> after;
};

typedef std::deque<Node> Graph;
typedef std::shared_ptr<std::vector<Launch>> Replay;

bool is_valid(const Shape& shape) {
    const bool is_flat = shape.grid[1] == 1 && shape.grid[2] == 1 && shape.block[1] == 1 && shape.block[2] == 1;
    const Entry* entry = shape.module->entry;
    return entry && is_flat && shape.grid[0] > 0 && shape.grid[0] < 1u << 31 && shape.block[0] == entry->threads &&
           shape.shared_bytes == 0 && !shape.extra;
}

// The last node goes first unless an edge forbids it, so that a missing edge shows.
void order(Node* node, std::vector<Node*>& ordered) {
    if (std::count(ordered.begin(), ordered.end(), node)) return;
    for (Node* earlier : node->after) order(earlier, ordered);
    ordered.push_back(node);
}

const Entry* load(const char* source) {
    std::string log;
    const std::string path = build(source, log);
    void* library = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_NOW);
    if (!library) {
        std::fprintf(stderr, "emulator: %s\n", path.empty() ? log.c_str() : dlerror());
        return nullptr;
    }
    record(source);
    return static_cast<const Entry*>(dlsym(library, "entry"));
}

}  // namespace

extern "C" {

Code cuModuleLoadData(Module** module, const char* image) {
    const bool is_source = std::strncmp(image, ELFMAG, SELFMAG) != 0;
    const Entry* entry = is_source ? load(image) : nullptr;
    IN_CONTEXT();
    if (is_source && !entry) return INVALID_IMAGE;
    *module = new Module{entry, true};
    objects++;
    return SUCCESS;
}

// The handle stays, so that a later use of it is a fault and no crash.
Code cuModuleUnload(Module* module) {
    IN_CONTEXT();
    module->is_loaded = false;
    objects--;
    return SUCCESS;
}

Code cuModuleGetFunction(Module** function, Module* module, const char* name) {
    IN_CONTEXT();
    *function = module;
    return !module->entry || std::strcmp(name, module->entry->name) == 0 ? SUCCESS : NOT_FOUND;
}

Code cuLaunchKernel(Module* function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x,
                    unsigned threads_y, unsigned threads_z, unsigned shared_bytes, Stream* stream, void** parameters,
                    void** extra) {
    IN_CONTEXT();
    const Shape shape = {function, {blocks_x, blocks_y, blocks_z}, {threads_x, threads_y, threads_z},
                         shared_bytes, parameters, extra};
    if (!is_valid(shape)) return INVALID_VALUE;
    or_default(stream).waiting.push_back(Launch(shape));
    return SUCCESS;
}

Code cuGraphCreate(Graph** graph, unsigned) {
    IN_CONTEXT();
    *graph = new Graph;
    objects++;
    return SUCCESS;
}

Code cuGraphAddKernelNode_v2(Node** node, Graph* graph, Node* const* after, size_t count, const Shape* shape) {
    IN_CONTEXT();
    if (!is_valid(*shape)) return INVALID_VALUE;
    *node = &graph->emplace_back(Node{Launch(*shape), {after, after + count}});
    return SUCCESS;
}

Code cuGraphDestroy(Graph* graph) {
    IN_CONTEXT();
    delete graph;
    objects--;
    return SUCCESS;
}

Code cuGraphInstantiateWithFlags(Replay** replay, Graph* graph, unsigned long long) {
    IN_CONTEXT();
    std::vector<Node*> ordered;
    for (auto node = graph->rbegin(); node != graph->rend(); node++) order(&*node, ordered);
    *replay = new Replay(new std::vector<Launch>);
    for (Node* node : ordered) (**replay)->push_back(node->launch);
    objects++;
    return SUCCESS;
}

Code cuGraphLaunch(Replay* replay, Stream* stream) {
    IN_CONTEXT();
    for (size_t index = 0; index < (*replay)->size(); index++) {
        or_default(stream).waiting.push_back([launches = *replay, index] { (*launches)[index](); });
    }
    return SUCCESS;
}

Code cuGraphExecDestroy(Replay* replay) {
    IN_CONTEXT();
    delete replay;
    objects--;
    return SUCCESS;
}
}

}  // namespace emulator
