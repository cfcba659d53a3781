# SPDX-License-Identifier: GPL-2.0

obj-m := rust_rxe.o
rust_rxe-y := rust_rxe/rust_rxe.o rust_rxe/abstractions/helpers/helpers.o
rust_rxe-y += rust_rxe/abstractions/tracepoints.o
rust_rxe-y += rust_rxe/abstractions/compat/compat.o rust_rxe/abstractions/compat/parameters.o

# The helpers and the tracing macros name headers from there.
ccflags-y := -I$(src)/rust_rxe/abstractions

include $(src)/rust_rxe/abstractions/compat/Kbuild.include

# `kernel::bindings` has no RDMA or packet types, and their layouts follow the kernel's
# configuration, so they are generated here. bindgen adds an assertion for each layout.
bindings := $(obj)/bindings_generated.rs
targets += bindings_generated.rs

# libclang would parse for the machine that it runs on.
bindgen_target_x86 := --target=x86_64-linux-gnu
bindgen_target_arm64 := --target=aarch64-linux-gnu

# libclang rejects some of GCC's code generation flags, so it gets only what decides layouts.
bindgen_c_flags = -Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) $(modname_flags) $(basename_flags) \
	-I$(src)/rust_rxe/abstractions $(bindgen_target_$(SRCARCH)) -include $(srctree)/include/linux/compiler_types.h \
	$(filter -D% -std=% -fms-% -funsigned-char -fshort-wchar -fsanitize=kernel-% -m%-endian, $(c_flags)) \
	-w -fno-builtin -D__BINDGEN__ -DMODULE

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = $(BINDGEN) $< $(shell grep -v '^\#' $(word 2,$^)) $(compat_bindgen_flags) \
		-o $@ -- $(bindgen_c_flags); \
	for name in $$(sed -n 's/^--newtype-global-enum //p' $(word 2,$^)); do \
		sed -i "s/pub struct $$name\b/$(pound)[cfi_encoding = \"$${$(pound)name}$$name\"] &/" $@; \
	done; \
	sed -Ei 's/pub fn rxe_helper_(\w+)/$(pound)[link_name = "rxe_helper_\1"] pub fn \1/g' $@

$(bindings): $(src)/rust_rxe/abstractions/helpers/helpers.c $(src)/rust_rxe/abstractions/bindgen_parameters FORCE
	$(call if_changed_dep,bindgen)

$(obj)/rust_rxe/rust_rxe.o: $(bindings)
# The kernel allows this feature to its own bindings only, and ours need it for the same reason.
$(obj)/rust_rxe/rust_rxe.o: rust_common_cmd += -Zallow-features=$(rust_allowed_features),cfi_encoding
export RUST_RXE_BINDINGS := $(abspath $(bindings))
