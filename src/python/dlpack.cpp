#include "python/dlpack.h"

#include <algorithm>
#include <span>

#include "base/error.h"

namespace ingot::python {
namespace {

using namespace nb::literals;

constexpr const char* kCapsule = "dltensor";
constexpr const char* kVersionedCapsule = "dltensor_versioned";
constexpr int kDefaultStream = 1;  // As `__dlpack__` numbers it.

// What another library says of its array.
struct Foreign {
  DLTensor tensor{};
  nb::object keeper;
  const Library* library = nullptr;
  bool is_read_only = false;
};

const Library* find_library(nb::handle object) {
  const nb::object table = nb::getattr(object.type(), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* library = static_cast<const Library*>(PyCapsule_GetPointer(table.ptr(), "dlpack_exchange_api"));
  const bool is_usable =
      library->header.version.major == DLPACK_MAJOR_VERSION && library->dltensor_from_py_object_no_sync != nullptr;
  return is_usable ? library : nullptr;
}

// This takes a fraction of a microsecond, where PyTorch's `__dlpack__` takes several.
Foreign read_through(const Library& library, nb::handle object) {
  Foreign foreign{.keeper = nb::borrow(object), .library = &library};
  if (library.dltensor_from_py_object_no_sync(object.ptr(), &foreign.tensor) != 0) throw nb::python_error();
  return foreign;
}

// The capsule stays unconsumed, so it frees the tensor itself.
Foreign read_capsule(nb::handle object) {
  const int device = nb::cast<int>(object.attr("__dlpack_device__")()[0]);
  const nb::object stream = device == kDLCUDA || device == kDLCUDAManaged ? nb::cast(kDefaultStream) : nb::none();
  Foreign foreign;
  try {
    foreign.keeper = object.attr("__dlpack__")("stream"_a = stream, "max_version"_a = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    foreign.keeper = object.attr("__dlpack__")("stream"_a = stream);
  }
  PyObject* capsule = foreign.keeper.ptr();
  if (PyCapsule_IsValid(capsule, kCapsule) != 0) {
    foreign.tensor = static_cast<const DLManagedTensor*>(PyCapsule_GetPointer(capsule, kCapsule))->dl_tensor;
    return foreign;
  }
  const auto* managed = static_cast<const DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule, kVersionedCapsule));
  if (managed == nullptr) throw nb::python_error();
  if (managed->version.major != DLPACK_MAJOR_VERSION) throw nb::buffer_error("its version of DLPack is too new");
  foreign.tensor = managed->dl_tensor;
  foreign.is_read_only = (managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) != 0;
  return foreign;
}

// NumPy can't export bfloat16 or a swapped byte order through DLPack. In an NPZ file, two opaque bytes mean bfloat16.
Foreign read_numpy(nb::handle array, Access access) {
  const nb::object dtype = array.attr("dtype");
  if (nb::cast<int>(dtype.attr("itemsize")) == 2 &&
      (dtype.equal(numpy_dtype(DType::bf16)) || dtype.equal(nb::str("V2")))) {
    Foreign foreign = read_capsule(array.attr("view")("uint16"));
    foreign.tensor.dtype.code = kDLBfloat;
    return foreign;
  }
  if (access == Access::write || nb::cast<bool>(dtype.attr("isnative"))) return read_capsule(array);
  return read_capsule(array.attr("astype")(dtype.attr("newbyteorder")("=")));
}

// PyTorch may negate a tensor lazily with a flag, as in `z.conj().imag`, and DLPack can't express that.
nb::object with_sign_applied(nb::handle object, Access access, std::string_view label) {
  const nb::object is_negated = nb::getattr(object, "is_neg", nb::none());
  if (is_negated.is_none() || !is_negated().is(Py_True)) return nb::borrow(object);
  if (access == Access::write) fail("{} is a negated view, which can't be written", label);
  return object.attr("resolve_neg")();
}

Foreign read_foreign(nb::handle object, Access access, std::string_view label) {
  try {
    if (const Library* library = find_library(object))
      return read_through(*library, with_sign_applied(object, access, label));
    const nb::module_ numpy = nb::module_::import_("numpy");
    if (nb::isinstance(object, numpy.attr("ndarray"))) return read_numpy(object, access);
    if (access == Access::read && nb::isinstance(object, numpy.attr("generic"))) {
      return read_numpy(numpy.attr("asarray")(object), access);
    }
    if (nb::hasattr(object, "__dlpack__")) return read_capsule(object);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string reason = nb::str(error.value()).c_str();
    fail("{} can't be used: {}", label, reason.substr(0, reason.find('\n')));
  }
  fail_type("{} is {}, but must be an ingot.Tensor, a NumPy array or an object with DLPack", label,
            type_name_of(object));
}

Place place_of(const Foreign& foreign, std::string_view label) {
  const DLDevice device = foreign.tensor.device;
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return {};
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged) return {device.device_id, foreign.library};
  fail("{} is neither in host memory nor on an NVIDIA GPU (its DLPack device type is {})", label,
       static_cast<int>(device.device_type));
}

Dims dense_strides(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t axis = dims.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * dims[axis];
  return strides;
}

bool is_dense(const Dims& dims, const int64_t* strides) {
  if (strides == nullptr || element_count(dims) == 0) return true;
  int64_t due = 1;
  for (size_t axis = dims.size(); axis-- > 0; due *= dims[axis]) {
    if (dims[axis] != 1 && strides[axis] != due) return false;
  }
  return true;
}

// Returns the end of what it wrote.
std::byte* gather(const std::byte* from, std::span<const int64_t> dims, const int64_t* strides, int64_t width,
                  std::byte* to) {
  if (dims.empty()) return std::copy_n(from, width, to);
  if (dims.size() == 1 && strides[0] == 1) return std::copy_n(from, dims[0] * width, to);
  for (int64_t index = 0; index < dims[0]; ++index) {
    to = gather(from + index * strides[0] * width, dims.subspan(1), strides + 1, width, to);
  }
  return to;
}

template <class Managed>
nb::object make_capsule(const Array& array, const char* name) {
  struct Export {
    Array array;
    Dims strides;
    Managed managed{};
  };
  auto owned = std::make_unique<Export>(Export{array, dense_strides(array.dims)});
  Managed& managed = owned->managed;
  if constexpr (requires { managed.version; }) managed.version = {.major = DLPACK_MAJOR_VERSION, .minor = 0};
  managed.dl_tensor = describe(owned->array);
  managed.dl_tensor.strides = owned->strides.data();
  managed.manager_ctx = owned.get();
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };

  // A consumer takes the tensor over by renaming the capsule.
  PyObject* capsule = PyCapsule_New(&managed, name, [](PyObject* self) {
    const char* present = PyCapsule_GetName(self);
    if (std::string_view(present == nullptr ? "" : present).starts_with(kCapsule)) {
      auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, present));
      unused->deleter(unused);
    }
  });
  if (capsule == nullptr) throw nb::python_error();
  static_cast<void>(owned.release());
  return nb::steal(capsule);
}

}  // namespace

Array borrow(nb::handle object, Access access, std::string_view label) {
  if (nb::isinstance<Array>(object) && nb::inst_ready(object)) return *nb::inst_ptr<Array>(object);

  Foreign foreign = read_foreign(object, access, label);
  const DLTensor& tensor = foreign.tensor;
  const std::optional<DType> dtype = dtype_of(tensor.dtype);
  if (!dtype) {
    fail("{} is {}, which no engine takes", label, nb::str(nb::getattr(object, "dtype", nb::str("of a type"))).c_str());
  }
  if (access == Access::write && foreign.is_read_only) fail("{} is read-only", label);
  Array array{.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
              .dtype = *dtype,
              .dims = Dims(tensor.shape, tensor.shape + tensor.ndim),
              .place = place_of(foreign, label),
              .owner = std::make_shared<nb::object>(std::move(foreign.keeper))};
  if (tensor.data == nullptr && array.size() > 0) fail("{} has no memory of its own", label);
  if (is_dense(array.dims, tensor.strides)) return array;

  if (access == Access::read && !array.place.gpu) {
    Array dense = allocate(array.dtype, array.dims, {});
    gather(static_cast<const std::byte*>(array.data), array.dims, tensor.strides, size_of(array.dtype),
           static_cast<std::byte*>(dense.data));
    return dense;
  }
  if (access == Access::read && nb::hasattr(object, "contiguous")) {
    if (const nb::object dense = object.attr("contiguous")(); !dense.is(object)) return borrow(dense, access, label);
  }
  fail("{} must be dense and row-major, but has shape {} and strides [{}]", label, to_string(array.dims),
       join(std::span(tensor.strides, array.dims.size()), ","));
}

nb::object to_capsule(const Array& array, bool versioned) {
  return versioned ? make_capsule<DLManagedTensorVersioned>(array, kVersionedCapsule)
                   : make_capsule<DLManagedTensor>(array, kCapsule);
}

nb::object to_numpy(const Array& array) {
  INGOT_CHECK(!array.place.gpu);
  Array plain = array;
  if (array.dtype == DType::bf16) plain.dtype = DType::u16;
  const nb::object result = nb::module_::import_("numpy").attr("from_dlpack")(std::move(plain));
  return array.dtype == DType::bf16 ? result.attr("view")(numpy_dtype(array.dtype)) : result;
}

nb::object numpy_dtype(DType dtype) {
  const nb::object spelling = dtype == DType::bf16 ? nb::object(nb::module_::import_("ml_dtypes").attr("bfloat16"))
                                                   : nb::str(name_of(dtype).data());
  return nb::module_::import_("numpy").attr("dtype")(spelling);
}

}  // namespace ingot::python
