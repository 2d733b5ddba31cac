#include "builds.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

namespace emulator {
namespace {

std::string variable(const char* name) {
    const char* value = std::getenv(name);
    return value ? value : "";
}

std::string hash(const std::string& text) {
    return std::to_string(std::hash<std::string>{}(text));
}

std::string extension(const std::string& source) {
    return source.find("<metal_stdlib>") == std::string::npos ? ".cu" : ".metal";
}

// A fault for a test to find: in every source, the text `EMULATOR_REPLACE` becomes `EMULATOR_WITH`.
std::string planted(std::string source) {
    const std::string from = variable("EMULATOR_REPLACE");
    const size_t at = from.empty() ? std::string::npos : source.find(from);
    return at == std::string::npos ? source : source.replace(at, from.size(), variable("EMULATOR_WITH"));
}

}  // namespace

long setting(const char* name, long otherwise) {
    return variable(name).empty() ? otherwise : std::stol(variable(name));
}

long capability() {
    return setting("EMULATOR_CAPABILITY", 90);
}

std::string build(const std::string& original, std::string& log) {
    const bool is_portable = original.find("__CUDA_ARCH__") == std::string::npos;
    const std::string source = planted(original), architecture = is_portable ? "0" : std::to_string(10 * capability());
    const std::string stem = variable("EMULATOR_BUILDS") + "/" + hash(source + architecture), library = stem + ".so";
    if (access(library.c_str(), R_OK) == 0) return library;

    // Threads and processes may build the same source at once.
    const std::string own = stem + "-" + std::to_string(gettid()), file = own + extension(source);
    std::ofstream(file) << source;
    const char* command[] = {PYTHON, "-S", BUILD_SCRIPT, file.c_str(), architecture.c_str(), library.c_str(), nullptr};
    pid_t child;
    int status = -1;
    if (posix_spawnp(&child, command[0], nullptr, nullptr, const_cast<char**>(command), environ) == 0) {
        waitpid(child, &status, 0);
    }
    if (status == 0) return library;
    std::getline(std::ifstream(own + ".log"), log, '\0');
    return "";
}

void record(const std::string& source) {
    const std::string folder = variable("EMULATOR_RECORD");
    if (!folder.empty()) std::ofstream(folder + "/" + hash(source) + extension(source)) << source;
}

}  // namespace emulator
