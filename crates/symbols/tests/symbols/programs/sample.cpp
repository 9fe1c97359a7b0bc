#include <cstdlib>

namespace shapes {
namespace {
struct Local {
    __attribute__((always_inline)) int roll(int x) const { return std::rand() + x; }
};
} // namespace

template <class T> struct Box {
    __attribute__((always_inline)) T area(T x) const { return Local().roll(x) * 3; }
};

__attribute__((noinline)) int measure(int x, const char *) { return Box<int>().area(x) + 1; }
} // namespace shapes

int main(int argc, char **argv) { return shapes::measure(argc, argv[0]); }
