// This is included ahead of a plugin's source. INGOT_DESCRIBE(kernel) leaves the types of a kernel's parameters in its
// binary, where external/parameters.cpp finds them by their label.
#pragma once

namespace ingot_plugin {

struct Type {
  char kind;  // 'p' pointer, 'i' signed, 'u' unsigned, 'f' float, 's' any other type, 'v' void, 'a' all the slots.
  unsigned char bytes;
};

struct Parameter {
  Type type;
  Type pointee;
};

template <class T>
struct Kind {
  static constexpr Type kType{'s', sizeof(T) < 255 ? sizeof(T) : 255};
};
template <class T>
struct Kind<const T> : Kind<T> {};
template <class T>
struct Kind<T*> {
  static constexpr Type kType{'p', 8};
};
template <>
struct Kind<void> {
  static constexpr Type kType{'v', 0};
};

#define INGOT_KIND(T, kind)                       \
  template <>                                     \
  struct Kind<T> {                                \
    static constexpr Type kType{kind, sizeof(T)}; \
  };
INGOT_KIND(bool, 'u')
INGOT_KIND(char, 'i')
INGOT_KIND(signed char, 'i')
INGOT_KIND(short, 'i')
INGOT_KIND(int, 'i')
INGOT_KIND(long, 'i')
INGOT_KIND(long long, 'i')
INGOT_KIND(unsigned char, 'u')
INGOT_KIND(unsigned short, 'u')
INGOT_KIND(unsigned, 'u')
INGOT_KIND(unsigned long, 'u')
INGOT_KIND(unsigned long long, 'u')
INGOT_KIND(float, 'f')
INGOT_KIND(double, 'f')
#undef INGOT_KIND

template <class T>
struct Pointee : Kind<void> {};
template <class T>
struct Pointee<T*> : Kind<T> {};

template <int kLength, class Function>
struct Description;
template <int kLength, class... P>
struct Description<kLength, void(P...)> {
  char label[kLength];
  Parameter parameters[sizeof...(P) + 1] = {{Kind<P>::kType, Pointee<P>::kType}..., {}};
};

#ifdef __CUDACC__
#define INGOT_KEPT __device__
#else
#define INGOT_KEPT const

// A CPU kernel may take the raw array of 64-bit argument slots, as Ingot's own kernels do.
using TakesSlots = void(const long long*, long long, long long);

template <int kLength>
struct Description<kLength, TakesSlots> {
  char label[kLength];
  Parameter parameters[4] = {{{'a', 8}, {}}, {{'i', 8}, {}}, {{'i', 8}, {}}, {}};
};

template <class T>
T from_slot(long long slot) {
  T value;
  __builtin_memcpy(&value, &slot, sizeof(T) < 8 ? sizeof(T) : 8);
  return value;
}

// The last two parameters get the range of tasks.
template <class... P, class... Values>
void call(void (*kernel)(P...), const long long* slots, long long first, long long end, Values... values) {
  if constexpr (sizeof...(Values) == sizeof...(P)) {
    kernel(from_slot<P>(values)...);
  } else {
    constexpr int kNext = sizeof...(Values);
    constexpr int kLeft = sizeof...(P) - kNext;
    call(kernel, slots, first, end, values..., kLeft == 1 ? end : (kLeft == 2 ? first : slots[kNext]));
  }
}

inline void call(TakesSlots* kernel, const long long* slots, long long first, long long end) {
  kernel(slots, first, end);
}

#define INGOT_WRAP(kernel)                                                                       \
  extern "C" void ingot_entry_##kernel(const long long* slots, long long first, long long end) { \
    ingot_plugin::call(kernel, slots, first, end);                                               \
  }
#endif

#define INGOT_DESCRIBE(kernel)                                                                           \
  extern "C" INGOT_KEPT ingot_plugin::Description<sizeof("ingot-parameters:" #kernel), decltype(kernel)> \
      ingot_parameters_##kernel = {"ingot-parameters:" #kernel};

}  // namespace ingot_plugin
