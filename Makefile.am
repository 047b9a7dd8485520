AM_CPPFLAGS = -include config.h -I$(srcdir)/src -I$(srcdir)/ui $(ENGINE_CFLAGS) $(CURSES_CFLAGS) \
	$(CMOCKA_CFLAGS)
# Fused multiply-add rounds differently, and every machine must write the same bytes.
AM_CFLAGS = -std=c11 -pthread -ffp-contract=off -fno-math-errno $(WARNING_CFLAGS)
ARFLAGS = cr

# The included lists add to these.
noinst_LIBRARIES = libengine.a
libengine_a_SOURCES =
embedded_data =
unit_tests =

include src/sources.mk
include src/kernels.mk
include data/sources.mk

# The kernels take their codebooks from the engine.
engine_libraries = libengine.a $(kernel_libraries) libengine.a

bin_PROGRAMS = quantplan
quantplan_SOURCES =
quantplan_LDADD = $(engine_libraries) $(ENGINE_LIBS) $(CURSES_LIBS)
include ui/sources.mk
include tests/sources.mk
include tests/fuzz/sources.mk

# For the unit tests.
LDADD = $(engine_libraries) $(ENGINE_LIBS) $(CMOCKA_LIBS)

nodist_libengine_a_SOURCES = src/base/embedded_files.c
src/base/embedded_files.c: $(embedded_data) build-aux/embed-data Makefile
	$(AM_V_GEN)$(MKDIR_P) src/base && \
	$(SHELL) $(srcdir)/build-aux/embed-data $(srcdir) $(embedded_data) >$@.tmp && mv $@.tmp $@
CLEANFILES = src/base/embedded_files.c

if HAVE_CMOCKA
check_PROGRAMS = $(unit_tests) tests/support/digests tests/support/kernel_rates \
	tests/support/logits tests/support/preview_errors tests/support/render_template \
	tests/support/token_ids
TESTS = $(unit_tests)
endif
tests_support_digests_SOURCES = tests/support/digests.c $(trial_sources)

dist_bashcompletion_DATA = completions/bash/quantplan
dist_zshcompletion_DATA = completions/zsh/_quantplan
dist_fishcompletion_DATA = completions/fish/quantplan.fish
bashcompletiondir = $(datadir)/bash-completion/completions
zshcompletiondir = $(datadir)/zsh/site-functions
fishcompletiondir = $(datadir)/fish/vendor_completions.d

dist_man_MANS = man/quantplan.1 man/quantplan.5
dist_doc_DATA = NEWS README.md
# The pages keep their folders, so that their links work where they are installed.
nobase_dist_doc_DATA = \
	docs/guide/README.md \
	docs/guide/budgets.md \
	docs/guide/calibration.md \
	docs/guide/comfyui.md \
	docs/guide/embeddings.md \
	docs/guide/grids.md \
	docs/guide/hub.md \
	docs/guide/install.md \
	docs/guide/lora.md \
	docs/guide/methods.md \
	docs/guide/new-family.md \
	docs/guide/planner.md \
	docs/guide/planner.png \
	docs/guide/publishing.md \
	docs/guide/quality.md \
	docs/guide/safety.md \
	docs/guide/serving.md \
	docs/internals/README.md \
	docs/internals/architecture.md \
	docs/internals/calibration.md \
	docs/internals/data-files.md \
	docs/internals/encoders.md \
	docs/internals/projectors.md \
	docs/internals/runtime.md \
	docs/internals/testing.md \
	docs/reference/README.md \
	docs/reference/benchmarks.md \
	docs/reference/calibration-data.md \
	docs/reference/configurations.md \
	docs/reference/curve.png \
	docs/reference/engines.md \
	docs/reference/formats.md \
	docs/reference/llama-quantize.md \
	docs/reference/models.md \
	docs/reference/projectors.md \
	docs/reference/safetensors-layout.md \
	docs/reference/scaled-types.md \
	docs/reference/sources.md \
	docs/reference/warnings.md
noticedir = $(docdir)
dist_notice_DATA = data/codebooks.LICENSE
dist_examples_DATA = contrib/slurm-array.sh
examplesdir = $(docdir)/examples
EXTRA_DIST = $(embedded_data) data/text/README.md build-aux/embed-data dev pyproject.toml \
	.clang-format .clang-tidy \
	tests/bench tests/e2e tests/formats tests/support tools debian $(fuzz_data)

# Folders are distributed whole, with whatever running the tests left in them.
dist-hook:
	cd $(distdir)/tests && rm -rf support/.deps support/.dirstamp support/*.o && \
	for source in support/*.c; do rm -f "$${source%.c}$(EXEEXT)"; done && \
	find . -name __pycache__ -prune -exec rm -rf {} +
