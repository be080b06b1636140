#include "compiler/codegen/source.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "compiler/passes/analysis.h"
#include "compiler/passes/storage.h"

namespace ingot::codegen {
namespace {

template <class T>
int find_or_add(std::vector<T>& items, const T& item) {
  const auto position = std::ranges::find(items, item) - items.begin();
  if (position == std::ssize(items)) items.push_back(item);
  return static_cast<int>(position);
}

std::string pointer_name(const Operand& operand, size_t position) {
  constexpr std::array<std::string_view, 5> kPrefixes{"in", "out", "fault", "overflow", "count_at"};
  return strformat("{}{}", kPrefixes.at(static_cast<size_t>(operand.role)), position);
}

// The margin leaves room for indices that run a tile or a block past the end.
bool fits_32_bits(const Expr& expr) { return expr.lowest() > -(1 << 30) && expr.highest() < INT32_MAX - (1 << 20); }

}  // namespace

std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::f16: return "f16";
    case DType::bf16: return "bf16";
    case DType::f32: return "f32";
    case DType::f64: return "f64";
    case DType::i8: return "i8";
    case DType::i16: return "i16";
    case DType::i32: return "i32";
    case DType::i64: return "i64";
    case DType::u8: return "u8";
    case DType::u16: return "u16";
    case DType::u32: return "u32";
    case DType::u64: return "u64";
    case DType::boolean: return "boolean";
  }
  fail("internal error: no device type for {}", name_of(dtype));
}

std::string_view stored_type_name(const ir::Node& node) {
  const ir::Storage& storage = passes::storage_of(node);
  return storage.quant ? name_of(*storage.quant) : type_name(storage.dtype);
}

void CodeBuffer::line(std::string_view text) {
  if (text.starts_with('}')) --depth_;
  if (!text.empty()) text_.append(2 * static_cast<size_t>(depth_), ' ').append(text);
  text_ += '\n';
  if (text.ends_with('{')) ++depth_;
}

void CodeBuffer::append(const CodeBuffer& other) {
  for (std::string_view rest = other.text_; !rest.empty();) {
    const size_t end = rest.find('\n');
    line(rest.substr(0, end).substr(std::min(end, rest.find_first_not_of(' '))));
    rest.remove_prefix(end + 1);
  }
}

int Source::slot(Operand operand) { return find_or_add(operands_, operand); }

std::string Source::pointer(Operand operand) {
  return "args." + pointer_name(operand, find_or_add(pointers_, slot(operand)));
}

std::string Source::dense_pointer(ir::Value value) {
  return pointer({passes::look_through_views(job_->graph, value).value});
}

std::string Source::tensor_map(ir::Value value, TensorMapArgument recipe) {
  recipe.buffer = slot({value});
  maps_.push_back(std::move(recipe));
  return strformat("map{}", maps_.size() - 1);
}

std::string Source::index(const Expr& expr) {
  const bool wide = !fits_32_bits(expr);
  wide_ |= wide;
  const std::span<const Expr> operands = expr.operands();
  const auto call = [&](std::string_view function) {
    const std::string first = index(operands[0]);
    return strformat("{}<Index>({}, {})", function, first, index(operands[1]));
  };
  const auto natural = [&] { return operands[0].lowest() >= 0 && operands[1].lowest() > 0; };
  switch (expr.kind()) {
    case Expr::Kind::constant: return expr.value() == INT64_MIN ? "i64(1ULL << 63)" : std::to_string(expr.value());
    case Expr::Kind::symbol: {
      const std::vector<Dimension>& dimensions = job_->graph.dimensions;
      const auto dimension = std::ranges::find(dimensions, expr.name(), &Dimension::name);
      // Generated names start with '$', which no dimension's does.
      if (dimension == dimensions.end()) return expr.name().substr(1);
      if (dimension->on_device) {
        return strformat("args.count{}", find_or_add(counts_, static_cast<int>(dimension - dimensions.begin())));
      }
      return strformat("args.size{}", find_or_add(sizes_, expr));
    }
    case Expr::Kind::sum: {
      std::string text = index(operands[0]);
      for (const Expr& operand : operands.subspan(1)) {
        const std::string term = index(operand);
        text += term[0] == '-' ? " - " + term.substr(1) : " + " + term;
      }
      return text;
    }
    case Expr::Kind::product:
      return (wide ? "Index(1) * " : "") + join(operands, " * ", [&](const Expr& factor) { return index(factor); });
    case Expr::Kind::floordiv: return call(natural() ? "quot" : "floor_quot");
    case Expr::Kind::mod: return call(natural() ? "modulo" : "floor_rem");
    case Expr::Kind::min: return call("least");
    case Expr::Kind::max: return call("most");
  }
  fail("internal error: unknown kind of expression");
}

void Source::size(std::string_view name, const Expr& value) {
  if (!fits_32_bits(value)) {
    fail("{}: a kernel takes up to 2^31 {}, but this has {}",
         job_->anchor().origins.empty() ? "the model" : describe(job_->graph.origins[job_->anchor().origins[0]]), name,
         value.highest());
  }
  config.line("INGOT_INLINE static int {}(const Args& args) {{ return {}; }}", name, index(value));
}

std::string Source::pointer_type(const Operand& operand) const {
  if (operand.is_fault_word()) return "u32*";
  if (operand.role == Operand::Role::size) return "const i64*";
  return strformat("{}{}*", operand.role == Operand::Role::read ? "const " : "",
                   stored_type_name(job_->graph[operand.value]));
}

// The host can't size a grid by a count that only the device knows. So it launches a few more blocks than are usually
// needed, and a grid-stride loop covers the rest.
CodeBuffer Source::write_body(std::string_view call, Launch& launch) {
  const Job& job = *job_;
  const Expr needed = launch.grid[0];
  const std::string blocks = job.on_device(needed) ? index(needed) : "";
  CodeBuffer body = prologue_;
  if (!counts_.empty()) body.line("await_earlier_kernels();");
  for (size_t i = 0; i < counts_.size(); ++i) {
    body.line("args.count{} = *{};", i, pointer({counts_[i], Operand::Role::size}));
  }
  if (blocks.empty()) {
    if (call.ends_with("block)")) body.line("const int block = blockIdx.x;");
    body.line("{};", call);
    return body;
  }
  INGOT_CHECK(call.ends_with("block)") && needed.highest() <= INT32_MAX);
  const int64_t usual = std::max<int64_t>(job.tuned(needed) * 5 / 4, int64_t{4} * job.target().multiprocessors);
  launch.grid[0] = std::min(usual, needed.highest());
  body.line("using Index = Config::Index;");
  body.line("for (Index block = blockIdx.x; block < {}; block += gridDim.x) {{", blocks);
  body.line("{};", call);
  if (launch.shared_bytes > 0) body.line("__syncthreads();  // No warp still reads the shared memory.");
  body.line("}");
  return body;
}

std::string Source::entry_point(std::string_view entry, const CodeBuffer& body, const Launch& launch,
                                int blocks_per_sm) const {
  std::vector<std::string> parameters;
  std::vector<std::string> values;
  const auto add = [&](const std::string& type, const std::string& name, std::string_view converted) {
    parameters.push_back(type + " " + name);
    const std::string value = job_->on_gpu() ? name : strformat("slots[{}]", values.size());
    values.push_back(job_->on_gpu() && converted == type ? value : strformat("({}){}", converted, value));
  };
  for (size_t i = 0; i < pointers_.size(); ++i) {
    const Operand& operand = operands_[pointers_[i]];
    add(pointer_type(operand), pointer_name(operand, i), pointer_type(operand));
  }
  for (size_t i = 0; i < sizes_.size(); ++i) add("i64", strformat("size{}", i), "Config::Index");
  for (size_t i = 0; i < maps_.size(); ++i)
    parameters.push_back(strformat("const __grid_constant__ TensorMap map{}", i));

  CodeBuffer code;
  if (job_->on_gpu()) {
    code.line("extern \"C\" __global__ void __launch_bounds__({}, {}) {}({}) {{", launch.threads, blocks_per_sm, entry,
              join(parameters, ", "));
  } else {
    code.line("extern \"C\" __attribute__((visibility(\"default\"))) void {}(const i64* slots, i64 first, i64 end) {{",
              entry);
  }
  code.line("Config::Args args{{{}}};", join(values, ", "));
  code.append(body);
  code.line("}");
  return code.text();
}

// A short kernel would spend much of its time waiting for weights to come from memory. Under PDL it starts early, so it
// has time to prefetch its own small weights into L2, and the next Gemm's large ones.
void Source::write_prefetches() {
  constexpr int64_t kMostOwnBytes = 256 << 10;
  constexpr int64_t kMostLaterBytes = 12 << 20;
  const Job& job = *job_;
  if (!job.has(Feature::pdl) || !is_short(job)) return;
  const auto prefetch = [&](ir::Value value, int64_t most) {
    if (!job.fusion.weight[value]) return;
    const int64_t bytes = passes::stored_bytes(job.graph, value);
    if (bytes <= most) prologue_.line("prefetch_weights({}, {});", pointer({value}), bytes);
  };
  for (const int position : std::vector(pointers_)) {
    const Operand operand = operands_[position];
    if (operand.role == Operand::Role::read) prefetch(operand.value, kMostOwnBytes);
  }
  if (!job.anchor().is<ir::Gemm>() || !prefetches_next_weights) return;
  const std::span<const Group> later(&job.group + 1, job.fusion.groups.data() + job.fusion.groups.size());
  const auto next =
      std::ranges::find_if(later, [&](const Group& group) { return job.graph[group.anchor()].is<ir::Gemm>(); });
  if (next != later.end()) prefetch(job.graph[next->anchor()].operands[ir::kWeights], kMostLaterBytes);
}

Candidate Source::finish(std::string_view header, std::string_view call, Launch launch, int blocks_per_sm) {
  write_prefetches();
  const CodeBuffer body = write_body(call, launch);
  CodeBuffer code;
  code.line("#include \"{}\"", header);
  code.line("");
  code.line("using namespace ingot;");
  code.line("");
  code.line("struct Config {");
  code.line("using Index = {};", wide_ ? "i64" : "i32");
  code.line("struct Args {");
  for (size_t i = 0; i < pointers_.size(); ++i) {
    const Operand& operand = operands_[pointers_[i]];
    code.line("{} {};", pointer_type(operand), pointer_name(operand, i));
    launch.arguments.emplace_back(PointerArgument{pointers_[i]});
  }
  for (size_t i = 0; i < sizes_.size(); ++i) {
    code.line("Index size{};", i);
    launch.arguments.emplace_back(SizeArgument{sizes_[i]});
  }
  for (size_t i = 0; i < counts_.size(); ++i) code.line("Index count{};", i);
  launch.arguments.insert(launch.arguments.end(), maps_.begin(), maps_.end());
  code.line("};");
  code.append(config);
  code.line("};");
  code.line("");
  launch.dependent = job_->has(Feature::pdl);
  const std::string_view file = header.substr(header.find('/') + 1);
  std::string entry =
      strformat("{}_{}", file.substr(0, file.find('.')), content_hash(code.text() + body.text()).substr(0, 8));
  std::string text = code.text() + entry_point(entry, body, launch, blocks_per_sm);
  return {std::move(text), std::move(entry), std::move(launch), operands_};
}

}  // namespace ingot::codegen
