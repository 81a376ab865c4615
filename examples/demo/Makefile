# The main job on the virtual rig: scan 40 phantoms and four tumours, calibrate, train, and map the tumours.
SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:
.SECONDARY:

OUT ?= out
TRAIN_OPTIONS ?=
NAMES := $(shell echo {A,B}{1..4}_{1..5})
PHANTOMS := $(foreach name,$(NAMES),$(OUT)/phantoms/$(name)_f.h5 $(OUT)/phantoms/$(name)_r.h5)
SCENE := $(OUT)/scene/tumour_t00
SCANNED := $(OUT)/phantoms.json $(OUT)/scene.json

# Each takes the start of a scan's name. Its references are in the same folder.
fluorescence = hsqtool calibrate $(1)_fluorescence.h5 --bin 4 \
  --dark $(dir $(1))fluorescence_dark.h5 --flat $(dir $(1))fluorescence_flat.h5
reflectance = hsqtool calibrate $(1)_reflectance.h5 --bin 4 \
  --dark $(dir $(1))reflectance_dark.h5 --white $(dir $(1))reflectance_white.h5

$(OUT)/map.png: picture.py $(OUT)/map.h5 $(OUT)/dualband_map.h5
	python picture.py $(OUT)
	@echo "The picture is $(abspath $@)"

$(OUT)/phantoms.toml:
	mkdir -p $(OUT)
	hsqtool acquire --example phantoms > $@

$(OUT)/scene.toml:
	mkdir -p $(OUT)
	{ hsqtool acquire --example tumour; echo 'ppix_uM = [12, 6, 6, 2]'; } > $@

# acquire never replaces raw data. These scans are simulated, so old ones can go.
$(SCANNED): $(OUT)/%.json: $(OUT)/%.toml
	rm -rf $(OUT)/$*
	hsqtool acquire $< -o $(OUT)/$* --report $@ > /dev/null

%_f.h5: $(SCANNED)
	$(call fluorescence,$*) -o $@

%_r.h5: $(SCANNED)
	$(call reflectance,$*) -o $@

$(OUT)/model.h5: $(PHANTOMS)
	hsqtool train $(OUT)/phantoms/phantoms.csv $(TRAIN_OPTIONS) --report $(OUT)/scores.json -o $@

$(OUT)/dualband.h5: $(PHANTOMS)
	hsqtool train $(OUT)/phantoms/phantoms.csv --method dualband -o $@

$(OUT)/map.h5: $(OUT)/model.h5 $(SCENE)_r.h5
	$(call fluorescence,$(SCENE)) | hsqtool predict --reflectance $(SCENE)_r.h5 --model $< -o $@

$(OUT)/dualband_map.h5: $(OUT)/dualband.h5 $(SCENE)_f.h5 $(SCENE)_r.h5
	hsqtool correct-dualband $(SCENE)_f.h5 --reflectance $(SCENE)_r.h5 --model $< -o $@
