// Streams and events.

#include <set>

#include "driver.h"

namespace emulator {
namespace {

struct Event {
    Stream* stream = nullptr;
    uint64_t count = 0;
};

Stream default_stream;
std::set<Stream*> streams = {&default_stream};

}  // namespace

void Stream::run_until(uint64_t count) {
    for (; done < count; done++, waiting.pop_front()) {
        if (context_error() == SUCCESS) waiting.front()();
    }
}

Stream& or_default(Stream* stream) {
    return stream ? *stream : default_stream;
}

void finish_all_streams() {
    for (Stream* stream : streams) stream->run_until(stream->end());
}

extern "C" {

Code cuStreamCreate(Stream** stream, unsigned) {
    IN_CONTEXT();
    streams.insert(*stream = new Stream);
    objects++;
    return SUCCESS;
}

Code cuStreamSynchronize(Stream* stream) {
    IN_CONTEXT();
    or_default(stream).run_until(or_default(stream).end());
    return context_error();
}

Code cuStreamDestroy_v2(Stream* stream) {
    IN_CONTEXT();
    stream->run_until(stream->end());
    streams.erase(stream);
    delete stream;
    objects--;
    return SUCCESS;
}

Code cuEventCreate(Event** event, unsigned) {
    IN_CONTEXT();
    *event = new Event;
    objects++;
    return SUCCESS;
}

Code cuEventRecord(Event* event, Stream* stream) {
    IN_CONTEXT();
    *event = {&or_default(stream), or_default(stream).end()};
    return SUCCESS;
}

Code cuEventSynchronize(Event* event) {
    IN_CONTEXT();
    if (streams.count(event->stream)) event->stream->run_until(event->count);
    return context_error();
}

Code cuEventDestroy_v2(Event* event) {
    IN_CONTEXT();
    delete event;
    objects--;
    return SUCCESS;
}
}

}  // namespace emulator
