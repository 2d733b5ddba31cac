// What printed kernels need of WGSL's types and built-in functions.

#include "halves.cuh"

template <class T, uint N>
struct alignas(sizeof(T) * (N == 3 ? 4 : N)) Vector {
    T v[N];
};

// A matrix is an array of its columns.
template <class T, uint N>
struct Array {
    T v[N];
};

// A component by a computed index, without the local memory that indexing would take.
template <class T, uint N>
FUNCTION T component(Vector<T, N> vector, uint index) {
    T chosen = vector.v[0];
    for (uint other = 1; other < N; other++) chosen = index == other ? vector.v[other] : chosen;
    return chosen;
}

template <class T>
FUNCTION T clamp(T x, T low, T high) {
    return min(max(x, low), high);
}

template <class T>
FUNCTION T sign(T x) {
    return T((x > T(0)) - (x < T(0)));
}

FUNCTION float fract(float x) {
    return x - floorf(x);
}

FUNCTION uint pack2x16float(Vector<float, 2> pair) {
    return to_halves(pair.v[0], pair.v[1]);
}

FUNCTION Vector<float, 2> unpack2x16float(uint bits) {
    return {{from_half(bits), from_half(bits >> 16)}};
}

FUNCTION int dot4I8Packed(uint a, uint b) {
    return __dp4a(int(a), int(b), 0);
}
