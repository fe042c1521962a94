// Registers a CUDA back end with PyTorch. Its memory is the host's under another label, and its kernels are the CPU's.
// Like CUDA, it refuses tensors on mixed devices, and knows which operations make the host wait for the device.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include <set>

// Python reads and writes these.
extern "C" {
int64_t wait_count = 0;
bool waiting_is_forbidden = false;
}

namespace {

using c10::DispatchKey;
const c10::Device GPU(c10::kCUDA, 0), HOST(c10::kCPU);

// ---- The device

struct Allocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr memory = c10::GetCPUAllocator()->allocate(bytes);
    memory.unsafe_set_device(GPU);
    return memory;
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
} allocator;

// One device with one stream, on which all work is done at once.
struct Guard : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device getDevice() const override { return GPU; }
  c10::Device exchangeDevice(c10::Device) const override { return GPU; }
  c10::Stream getStream(c10::Device) const noexcept override { return c10::Stream(c10::Stream::DEFAULT, GPU); }
  c10::Stream getDefaultStream(c10::Device) const override { return getStream(GPU); }
  c10::Stream exchangeStream(c10::Stream) const noexcept override { return getStream(GPU); }
  void record(void**, const c10::Stream&, c10::DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const c10::Stream&) const override {}
} guard;

// As in CUDA's, the state is a seed and an offset, in 16 bytes.
struct Generator : c10::GeneratorImpl {
  uint64_t state[2] = {c10::default_rng_seed_val, 0};

  Generator() : GeneratorImpl(GPU, c10::DispatchKeySet(DispatchKey::CUDA)) {}
  uint64_t current_seed() const override { return state[0]; }
  uint64_t get_offset() const override { return state[1]; }
  void set_offset(uint64_t offset) override { state[1] = offset; }
  void set_current_seed(uint64_t seed) override {
    state[0] = seed;
    state[1] = 0;
  }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state[0];
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    at::Tensor bytes = at::detail::empty_cpu({sizeof state}, at::kByte);
    std::memcpy(bytes.data_ptr(), state, sizeof state);
    return bytes.getIntrusivePtr();
  }
  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof state, "RNG state is wrong size");
    std::memcpy(state, bytes.data(), sizeof state);
  }
  Generator* clone_impl() const override {
    auto* twin = new Generator();
    std::memcpy(twin->state, state, sizeof state);
    return twin;
  }
};

// The first that Python asks for becomes torch.cuda's default, and so it is the default here too.
at::Generator default_generator;

struct Hooks : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override { return default_generator; }
  at::Generator getNewGenerator(c10::DeviceIndex) const override {
    at::Generator made = at::make_generator<Generator>();
    if (!default_generator.defined()) default_generator = made;
    return made;
  }
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
};

// ---- CUDA's rules

std::vector<at::Tensor> tensors_in(const c10::IValue& value) {
  std::vector<at::Tensor> found;
  for (const c10::IValue& item : value.isList() ? value.toListRef() : c10::ArrayRef<c10::IValue>(value)) {
    if (item.isTensor() && item.toTensor().defined()) found.push_back(item.toTensor());
  }
  return found;
}

// One call of an operation.
struct Call {
  const c10::OperatorHandle& op;
  c10::ArrayRef<c10::IValue> values;

  const std::string& name() const { return op.schema().name(); }
  bool is(const char* prefix) const { return name().starts_with(prefix); }
  bool is_copy() const { return name() == "aten::copy_"; }
  bool is_put() const { return is("aten::index_put") || is("aten::_index_put_impl"); }
  bool is_indexing() const { return name() == "aten::index" || is_put(); }
  c10::IValue argument(const char* name) const {
    std::optional<int> place = op.schema().argumentIndexWithName(name);
    return place ? values[*place] : c10::IValue();
  }
};

// A copy may cross devices. Else the host may give only indices, and single numbers that aren't written to.
void refuse_mixed_devices(const Call& call) {
  if (call.is_copy()) return;
  for (size_t place = 0; place < call.values.size(); place++) {
    const c10::Argument& argument = call.op.schema().arguments()[place];
    const c10::IValue& value = call.values[place];
    if (call.is_indexing() && argument.name() == "indices") continue;
    bool is_written = argument.alias_info() && argument.alias_info()->isWrite();
    bool may_be_number = !is_written && (!value.isList() || call.is("aten::_foreach"));
    bool is_astray = value.isStorage() && value.toStorage().device() != GPU;
    for (const at::Tensor& tensor : tensors_in(value)) {
      is_astray |= tensor.is_cpu() && !(may_be_number && tensor.dim() == 0);
    }
    TORCH_CHECK(!is_astray, "Expected all tensors to be on the same device, but ", call.name(), " got `",
                argument.name(), "` on the CPU, and others on cuda:0");
    TORCH_CHECK(!value.isGenerator() || value.toGenerator().device() == GPU,
                "Expected a 'cuda' device type for generator but found 'cpu'");
  }
}

bool indexing_waits(const Call& call) {
  std::vector<at::Tensor> indices = tensors_in(call.argument("indices"));
  bool has_mask = false, has_host_index = false;
  for (const at::Tensor& index : indices) {
    has_mask |= index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
    has_host_index |= index.is_cpu();
  }
  bool puts_host_number = call.is_put() && call.argument("values").toTensor().is_cpu();
  if (puts_host_number && has_mask && indices.size() == 1 && !call.argument("accumulate").toBool()) {
    return has_host_index;  // PyTorch makes it a masked_fill_
  }
  return has_mask || has_host_index || puts_host_number;
}

// Whether the host reads a value, sizes a result by values, or copies to or from the device and blocks.
bool waits(const Call& call) {
  if (call.is_copy()) {
    bool crosses = call.argument("self").toTensor().device() != call.argument("src").toTensor().device();
    return crosses && call.argument("src").toTensor().numel() && !call.argument("non_blocking").toBool();
  }
  if (call.is_indexing()) return indexing_waits(call);
  if (call.is("aten::masked_fill") || call.is("aten::index_fill")) {
    return call.argument("value").isTensor() && call.argument("value").toTensor().is_cuda();
  }
  bool is_sized_by_values = call.op.hasTag(at::Tag::dynamic_output_shape) && call.argument("output_size").isNone();
  return is_sized_by_values || call.op.hasTag(at::Tag::data_dependent_output);
}

// ---- Running the CPU's kernel

void label(const c10::Storage& storage, c10::Device device) {
  c10::StorageImpl* memory = storage.unsafeGetStorageImpl();
  memory->_mutable_data_ptr_no_checks().unsafe_set_device(device);
  if (memory->resizable()) memory->set_allocator(device == GPU ? &allocator : c10::GetCPUAllocator());
}

void label(const at::Tensor& tensor, c10::Device device) {
  label(tensor.storage(), device);
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(tensor.storage());  // which takes on the storage's device
  tensor.unsafeGetTensorImpl()->_change_backend_component_keys(device);
}

// While it lives, the arguments that were on the GPU say that they are on the host.
struct OnHost {
  std::vector<at::Tensor> tensors;
  std::vector<c10::Storage> storages;  // listed apart, since set_ takes a tensor off its storage

  explicit OnHost(c10::ArrayRef<c10::IValue> values) {
    for (const c10::IValue& value : values) {
      if (value.isStorage()) storages.push_back(value.toStorage());
      for (const at::Tensor& tensor : tensors_in(value)) {
        if (!tensor.is_cuda()) continue;
        tensors.push_back(tensor);
        storages.push_back(tensor.storage());
      }
    }
    label_all(HOST);
  }
  ~OnHost() { label_all(GPU); }
  void label_all(c10::Device device) {
    for (const c10::Storage& storage : storages) label(storage, device);
    for (const at::Tensor& tensor : tensors) label(tensor, device);
  }
};

// While it lives, the CPU's generator draws for one of the GPU's. The first draw from a seed is the same on both
// devices, so a run has the same order of examples and the same noise as a plain loop on the CPU.
struct BorrowedGenerator {
  at::Generator host = at::detail::getDefaultCPUGenerator();
  at::Tensor state = host.get_state();

  explicit BorrowedGenerator(at::Generator own) {
    host.set_current_seed(own.current_seed() + 0x9E3779B1 * own.get_offset());
    own.set_offset(own.get_offset() + 4);
  }
  ~BorrowedGenerator() { host.set_state(state); }
};

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  size_t count = op.schema().arguments().size(), first = stack->size() - count;
  Call call{op, torch::jit::last(*stack, count)};
  refuse_mixed_devices(call);
  if (waits(call)) {
    wait_count++;
    TORCH_CHECK(!waiting_is_forbidden, "called a synchronizing CUDA operation: ", call.name());
  }
  std::optional<BorrowedGenerator> borrowed;
  if (op.hasTag(at::Tag::nondeterministic_seeded)) {
    c10::IValue given = call.argument("generator");
    borrowed.emplace(given.isNone() ? default_generator : given.toGenerator());
  }
  bool returns_to_host = call.is_copy() && call.argument("self").toTensor().is_cpu();
  OnHost arguments(call.values);
  for (size_t place = first; place < stack->size(); place++) {
    c10::IValue& value = (*stack)[place];
    if (value.isDevice()) value = HOST;
    if (value.isGenerator()) value = c10::IValue();
  }
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
  for (size_t place = first; place < stack->size() && !returns_to_host; place++) {
    for (const at::Tensor& result : tensors_in((*stack)[place])) label(result, GPU);
  }
}

// These have one kernel for all devices, which looks at the device itself. The others of that kind only call more
// operations, and are left as they are.
const std::set<std::string> ALSO_ON_HOST = {"aten::copy_", "aten::convolution", "aten::convolution_backward"};

struct Quiet : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

extern "C" void resize(c10::StorageImpl* storage, size_t bytes) {
  c10::DataPtr old = storage->set_data_ptr(allocator.allocate(bytes));
  std::memcpy(storage->mutable_data(), old.get(), std::min(bytes, storage->nbytes()));
  storage->set_nbytes(bytes);
}

extern "C" void install() {
  c10::SetAllocator(c10::kCUDA, &allocator, /*priority=*/1);
  c10::impl::DeviceGuardImplRegistrar(c10::kCUDA, &guard);
  auto make_hooks = [](at::CUDAHooksArgs) { return std::make_unique<Hooks>(); };
  at::CUDAHooksRegistry()->Register("CUDAHooks", make_hooks, c10::REGISTRY_PREFERRED);

  Quiet quiet;  // a CUDA build of PyTorch warns that its own kernels are replaced
  c10::WarningUtils::WarningHandlerGuard silenced(&quiet);
  auto* kernels = new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    c10::OperatorHandle op = *c10::Dispatcher::singleton().findOp(name);
    bool has_kernel = op.hasKernelForDispatchKey(DispatchKey::CPU) || op.hasKernelForDispatchKey(DispatchKey::CUDA);
    if (name.getNamespace() == "aten" && (has_kernel || ALSO_ON_HOST.contains(name.name))) {
      kernels->impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<run_on_host>());
    }
  }
}
