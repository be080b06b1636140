"""The kernels and graphs of ingot.core."""

import gc
import struct
import sys

import numpy as np
import pytest

import ingot
from api.engines import affine_inputs, assert_affine, normal
from cli import harness
from ingot import _ptx, core

SOURCE = """
#include <cuda_fp16.h>
struct Pair { int first; float second; };

extern "C" __global__ void scale(const float* x, int count, float factor, float* y) {
  const int i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) y[i] = factor * x[i];
}
__global__ __launch_bounds__(64) void echo(bool a, short b, long long c, double d, __half e, Pair f, double* out) {
  out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = __half2float(e), out[5] = f.first, out[6] = f.second;
}
extern "C" __global__ void reverse(float* x, int count) {
  extern __shared__ float copy[];
  for (int i = threadIdx.x; i < count; i += blockDim.x) copy[i] = x[i];
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) x[i] = copy[count - 1 - i];
}
"""
PAIR = np.array((-5, 0.25), [("first", "i4"), ("second", "f4")])


@pytest.fixture(scope="module")
def ptx() -> str:
    return core.compile_kernel(SOURCE, "scale", arch_spec="sm75")


def fetch(binding: core.Binding) -> np.ndarray:
    core.memcpy_device_to_host(binding.host_allocation, binding.allocation)
    return binding.host_allocation


@pytest.mark.parametrize("arch_spec", ["sm75", "sm90", "sm120"])
def test_parameters_are_read_from_the_ptx(arch_spec):
    ptx = core.compile_kernel(SOURCE, "echo", arch_spec=arch_spec)
    assert list(map(str, _ptx.find_entry(ptx, "echo").parameters)) == [
        "an 8-bit integer",
        "a 16-bit integer",
        "a 64-bit integer",
        "a 64-bit float",
        "2 bytes by value",
        "8 bytes by value",
        "a pointer",
    ]


def test_each_kernel_is_read_from_its_own_body():
    ptx = """
        .file 1 "a \\" .entry quoted() {}"
        .extern .entry first(.param .u32 declared);
        .entry first(.param .u64 a, .param .u64 b, .param .u64 c) .maxntid 8, 4 {
            { ld.param.u64 %x, [a]; } cvta.to.global.u64 %y, %x;
            ld.param.u64 %z, [b]; add.u64 %z, %z, %x; cvta.to.global.u64 %y, %z;
        }
        .entry second(.param .u64 c) .reqntid 64 { ld.param.u64 %x, [c]; }
        .entry cut() { {}"""
    first, second = _ptx.find_entry(ptx, "first"), _ptx.find_entry(ptx, "second")
    assert [(one.kind, one.is_read) for one in first.parameters] == [
        ("pointer", True),
        ("integer", True),
        ("integer", False),
    ]
    assert (first.most_threads, first.required_block, second.required_block) == (32, None, (64, 1, 1))
    with pytest.raises(ingot.Error, match=r"it has: first, second, cut\)"):
        _ptx.find_entry(ptx, "quoted")
    with pytest.raises(ingot.Error, match="ends inside a kernel"):
        _ptx.find_entry(ptx, "cut")


def test_a_number_must_fit_its_parameter(ptx):
    pointer, count, factor, _ = _ptx.find_entry(ptx, "scale").parameters
    assert [count.pack(-2), count.pack(np.int32(-2)), count.pack(2**32 - 2)] == [struct.pack("i", -2)] * 3
    assert [factor.pack(2), factor.pack(2.0), factor.pack(np.float32(2))] == [struct.pack("f", 2)] * 3
    problems = [
        (count, 1.0, TypeError, "parameter 1 of kernel 'scale' is a 32-bit integer, but the argument is float"),
        (count, np.int64(1), TypeError, "8 bytes of int64"),
        (count, np.float32(1), TypeError, "4 bytes of float32"),
        (count, 2**32, ingot.Error, "can't hold 4294967296"),
        (factor, 1e60, ingot.Error, "can't hold 1e"),
        (pointer, -1, ingot.Error, "can't hold -1"),
        (pointer, np.zeros(2, np.float32), TypeError, "is a pointer, but the argument is ndarray"),
    ]
    for parameter, value, kind, problem in problems:
        with pytest.raises(kind, match=problem):
            parameter.pack(value)


def test_nvrtc_is_heard(caplog):
    with pytest.raises(ingot.Error, match=r'k\.cu\(2\): error: identifier "absent" is undefined'):
        core.compile_kernel("__global__ void k(int* x) {\n *x = absent; }", "k", arch_spec="sm90")
    source = "__global__ void k(int* x) { int idle; *x = VALUE; }"
    assert "1234567" in core.compile_kernel(source, "k", ["-DVALUE=1234567"], "sm90")
    assert '"idle" was declared but never referenced' in caplog.text


def test_it_names_what_is_wrong_with_a_kernel(ptx, tmp_path):
    overloads = "__global__ void k(int*) {} __global__ void k(float*) {}"
    (tmp_path / "pointer.ptx").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "ended.ptx").write_text(ptx + "\0")
    (tmp_path / "wide.ptx").write_text(ptx, "utf-16")
    problems = [
        (lambda: core.load_kernel(ptx, "shift"), r"no kernel 'shift' \(it has: scale, _Z4echo\w+, reverse\)"),
        (lambda: core.load_kernel("// .entry k() {}", "k"), r"it has: none"),
        (lambda: core.load_kernel(b"\x7fELF\0\1", "k"), "must be text"),
        (lambda: core.compile_kernel(overloads, "k", arch_spec="sm90"), "name one of _Z1kPi, _Z1kPf"),
        (lambda: core.compile_kernel(overloads, "k", arch_spec="cpu"), "which is no GPU"),
        (lambda: core.Kernel(tmp_path / "absent.cu", "k"), "can't read .*absent.cu: No such file"),
        (lambda: core.Kernel(tmp_path / "pointer.ptx", "k"), "pointer.ptx is not CUDA .* Git LFS pointer"),
        (lambda: core.Kernel(tmp_path / "ended.ptx", "shift"), r"no kernel 'shift' \(it has: scale"),
        (lambda: core.Kernel(tmp_path / "wide.ptx", "shift"), r"no kernel 'shift' \(it has: scale"),
    ]
    for call, problem in problems:
        with pytest.raises(ingot.Error, match=problem):
            call()


@pytest.mark.gpu
def test_a_kernel_runs_from_source_or_ptx(ptx, tmp_path):
    (tmp_path / "k.cu").write_text(SOURCE)
    (tmp_path / "k.ptx").write_text(ptx)
    kernels = [core.Kernel(tmp_path / name, "scale") for name in ("k.cu", "k.ptx")]
    kernels += [core.load_kernel(ptx.encode(), "scale"), core.compile_and_load_kernel(SOURCE, "scale")]
    x, y = core.create_binding(normal(1000), use_array_data=True), core.create_binding(normal(1000))
    stream = core.create_stream()
    for factor, kernel in enumerate(kernels, 2):
        kernel.call((4, 2), (128, 1, 1), stream, kernel.create_args(x, 1000, factor, y.allocation))
        np.testing.assert_array_equal(fetch(y), factor * normal(1000))
    core.launch_kernel(kernels[0], 8, 128, None, core.create_kernel_args(x, np.int32(1000), 0.5, y))
    kernels[0].call(0, 128, stream, kernels[0].create_args(x, 1000, 9, y))
    np.testing.assert_array_equal(fetch(y), normal(1000) / 2)


@pytest.mark.gpu
def test_every_kind_of_argument_arrives(ptx):
    echo, out = core.load_kernel(ptx, "echo"), core.create_binding(np.zeros(7))
    echo.call(1, 1, None, echo.create_args(True, -3, -(2**40), 0.1, np.float16(1.5), PAIR, out))
    assert fetch(out).tolist() == [1, -3, -(2**40), 0.1, 1.5, -5, 0.25]


@pytest.mark.gpu
def test_a_kernel_gets_more_than_the_default_shared_memory(ptx):
    reverse, x = core.load_kernel(ptx, "reverse"), core.create_binding(normal(15000), use_array_data=True)
    with pytest.raises(ingot.Error, match="16777216 bytes of shared memory"):
        reverse.call(1, 256, None, reverse.create_args(x, 15000), shared_mem=1 << 24)
    reverse.call(1, 256, None, reverse.create_args(x, 15000), shared_mem=x.nbytes)
    np.testing.assert_array_equal(fetch(x), normal(15000)[::-1])


@pytest.mark.gpu
def test_a_wrong_launch_never_reaches_the_gpu(ptx):
    scale, echo, x = core.load_kernel(ptx, "scale"), core.load_kernel(ptx, "echo"), core.create_binding(normal(4))
    args = scale.create_args(x, 4, 2, x)
    problems = [
        (lambda: scale.create_args(x, 4, 2), ingot.Error, r"has 4 parameters \(a pointer; .*but gets 3 arguments"),
        (lambda: scale.create_args(x, x, 2, x), TypeError, "a 32-bit integer, but the argument is a tensor"),
        (lambda: scale.create_args(4, 4, 2, x), ingot.Error, "parameter 0 of kernel 'scale' is 0x4, which is not"),
        (lambda: scale.call(1, 2048, None, args), ingot.Error, r"blocks of \(2048, 1, 1\) threads"),
        (lambda: scale.call((1, 70000), 1, None, args), ingot.Error, r"a grid of \(1, 70000, 1\) blocks"),
        (lambda: scale.call(1, 4, None, [x, 4, 2, x]), TypeError, "must come from create_args"),
        (lambda: echo.call(1, 128, None, args), ingot.Error, "it takes 1 to 64 in all"),
        (lambda: core.load_kernel(ptx.replace("mul.f32", "mull.f32"), "scale"), ingot.Error, "(?s)can't load.*mull"),
    ]
    for call, kind, problem in problems:
        with pytest.raises(kind, match=problem):
            call()
    x.free()
    with pytest.raises(ingot.Error, match="the binding 'binding' has been freed"):
        scale.call(1, 4, None, args)
    scale.free()
    with pytest.raises(ingot.Error, match="kernel 'scale' has been freed"):
        scale.call(1, 4, None, args)


@pytest.mark.gpu
def test_a_graph_replays_a_kernel_and_two_engines_and_keeps_them_alive(ptx, gpu_engine):
    stream = core.create_stream()
    first, second = core.Engine(gpu_engine("square"), stream), core.Engine(gpu_engine("square"), stream)
    scale, x = core.load_kernel(ptx, "scale"), core.create_binding(normal(2, 3))
    graph, host = core.CUDAGraph(stream), x.host_allocation
    graph.start()
    core.memcpy_host_to_device_async(x.allocation, host, stream)
    scale.call(1, 32, stream, scale.create_args(x, 6, 2, first.input_bindings[0]))
    first.direct_exec([first.input_bindings[0].allocation])
    (y,) = second.direct_exec([first.output_bindings[0].allocation])
    assert graph.stop() and graph.is_captured
    assert not y.any()
    scale.free()
    x.free()
    del first, second
    gc.collect()
    for seed in range(3):
        host[...] = normal(2, 3, seed=seed)
        graph.launch()
        core.stream_synchronize(stream)
        np.testing.assert_allclose(y, (2 * host) ** 4, rtol=1e-6)
    graph.invalidate()
    with pytest.raises(ingot.Error, match="no graph has been captured"):
        graph.launch()


@pytest.mark.gpu
def test_the_steps_of_a_capture_are_functions_too(gpu_engine):
    engine = core.Engine(gpu_engine("affine"))
    core.cuda_stream_begin_capture(engine.stream)
    with pytest.raises(ingot.Error, match="pass no_copy=True"):
        engine.execute(list(affine_inputs(5).values()))
    outputs = engine.execute(list(affine_inputs(5).values()), no_copy=True)
    graph = core.cuda_stream_end_capture(engine.stream)
    executable = core.cuda_graph_instantiate(graph)
    core.cuda_graph_destroy(graph)
    for seed in range(2):
        assert_affine(affine_inputs(2), *engine.execute(list(affine_inputs(2).values())))
        for binding in engine.input_bindings:
            binding.host_allocation[:5] = affine_inputs(5, seed)[binding.name]
        core.cuda_graph_launch(executable, engine.stream)
        core.stream_synchronize(engine.stream)
        assert_affine(affine_inputs(5, seed), *outputs)
    core.cuda_graph_exec_destroy(executable)
    for call in (lambda: core.cuda_graph_launch(executable, engine.stream), lambda: core.cuda_graph_destroy(graph)):
        with pytest.raises(ingot.Error, match="the graph has been destroyed"):
            call()


@pytest.mark.gpu
def test_a_replays_fault_raises_when_its_stream_is_waited_for(gpu_engine):
    engine = core.Engine(gpu_engine("lookup"))
    with core.CUDAGraph(engine.stream) as graph:
        engine.execute([np.array([0, 9, 1])], no_copy=True)
    for notice in (lambda: core.stream_synchronize(engine.stream), lambda: engine.execute([np.arange(3)])):
        graph.launch()
        with pytest.raises(ingot.Error, match=r"a replay of a CUDA graph failed in 'lookup': .*Gather"):
            notice()
    assert engine.execute([np.arange(3)])[0].tolist() == [10, 11, 12]

    stream = engine.stream
    engine.input_bindings[0].host_allocation[1] = 9
    engine = None
    gc.collect()
    graph.launch()
    with pytest.raises(ingot.Error, match="a replay of a CUDA graph failed"):
        core.stream_synchronize(stream)


@pytest.mark.gpu
def test_a_failed_capture_leaves_the_stream_usable(gpu_engine, caplog):
    engine = core.Engine(gpu_engine("nonzero"))
    graph = core.CUDAGraph(engine.stream)
    graph.start()
    with pytest.raises(ingot.Error, match="already being captured"):
        graph.start()
    with pytest.raises(ingot.Error, match="cuStreamSynchronize"):
        core.stream_synchronize(engine.stream)
    assert not graph.stop() and not graph.is_captured
    assert "the capture of a CUDA graph failed" in caplog.text
    with pytest.raises(ingot.Error, match=r"no graph has been captured: .*CAPTURE_INVALIDATED"):
        graph.launch()
    with pytest.raises(ingot.Error, match="can't run on a stream that is being captured"), graph:
        engine.execute([normal(6)], no_copy=True)
    assert not graph.is_captured
    assert engine.execute([np.float32([0, 1, 0, 0, 2, 0])])[0].tolist() == [[1, 4]]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["binding", "kernel", "engine"])
def test_an_object_that_is_freed_during_a_capture_does_not_spoil_it(ptx, gpu_engine, kind):
    makers = {
        "binding": lambda: core.create_binding(normal(4)),
        "kernel": lambda: core.load_kernel(ptx, "scale"),
        "engine": lambda: core.Engine(gpu_engine("square")),
    }
    garbage, engine = makers[kind](), core.Engine(gpu_engine("square"))
    with core.CUDAGraph(engine.stream) as graph:
        (y,) = engine.execute([normal(2, 3)], no_copy=True)
        del garbage
    graph.launch()
    core.stream_synchronize(engine.stream)
    np.testing.assert_array_equal(y, normal(2, 3) ** 2)


@pytest.mark.gpu
def test_the_example_captures_preprocessing_with_an_engine(gpu_engine):
    output = harness.run(sys.executable, harness.ROOT / "examples/python/gpu_pipeline.py", gpu_engine("image")).stdout
    assert output.count("the graph is 0 from NumPy's preprocessing") == 3
