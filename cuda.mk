# The CUDA backend's checks. docs/internals/cuda.md says what each one shows.

.PHONY: test-emulated test-nvrtc test-stages test-gpu

# The operator tests on the CUDA kernels, run by the emulator under the sanitizers.
# New memory is filled with NaN, which shows any result that a kernel fails to write.
test-emulated: setup
	SPARSELIGHT_TEST_CUDA=emulator CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 \
	LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:malloc_fill_byte=255:max_malloc_fill_size=16777216:malloc_context_size=0 \
	$(BIN)/python -m pytest -n 2 --capture=sys -m 'not large' tests/cuda tests/ops tests/nn/test_fusion.py $(ARGS)

test-nvrtc: setup
	$(BIN)/python -m pytest -n 2 tests/cuda/check_machine_code.py $(ARGS) $(NVRTC_ARGS)

# Each stage of test-gpu, tiny, on the emulator or the CPU; and the program that runs them.
test-stages: setup
	SPARSELIGHT_TEST_CUDA=emulator CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 \
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/cuda/check_stages.py $(ARGS)

test-gpu: setup
	$(BIN)/python tests/cuda/run_on_gpu.py $(ARGS)
