# What the examples share: safe recipes, the small mode, and scans on the virtual rig.
SHELL := bash
.SHELLFLAGS := -e -o pipefail -c
.DELETE_ON_ERROR:
.SECONDARY:
.DEFAULT_GOAL := all
.PHONY: all

# `make SMALL=1` tries every step in seconds, with few pixels, photons and epochs. Its numbers are rough.
OUT ?= out$(if $(SMALL),/small)

# $(call scan,NAME) is a rule that scans `hsqtool acquire --example NAME` into $(OUT)/NAME, with the lines in
# NAME_KEYS added to its [virtual] table. acquire never replaces raw data, but these scans are simulated, so old ones go.
define scan
$$(OUT)/$(1).json: Makefile
	rm -rf $$(OUT)/$(1)
	mkdir -p $$(OUT)
	{ hsqtool acquire --example $(1); printf '%s\n' $$($(1)_KEYS); } > $$(OUT)/$(1).toml
	hsqtool acquire $$(OUT)/$(1).toml -o $$(OUT)/$(1) --report $$@ > /dev/null
endef
