# The main job on simulated camera files: calibrate, train on 40 phantoms, and map a scene.
SHELL := bash
.SHELLFLAGS := -o pipefail -c
.DELETE_ON_ERROR:
.SECONDARY:

OUT ?= out
TRAIN_OPTIONS ?=
PHANTOMS := $(foreach n,$(shell seq 40),$(OUT)/p$(n)_f.h5 $(OUT)/p$(n)_r.h5)
FLUORESCENCE = --dark $(OUT)/raw/dark.hdr --flat $(OUT)/raw/white.hdr --bin 4
REFLECTANCE = --dark $(OUT)/raw/dark.hdr --white $(OUT)/raw/white.hdr --bin 4

$(OUT)/map.png: picture.py $(OUT)/map.h5 $(OUT)/dualband_map.h5
	python picture.py $(OUT)
	@echo "The picture is $(abspath $@)"

$(OUT)/phantoms.csv: record.py diffusion.py
	python record.py $(OUT)

$(OUT)/%_f.h5: $(OUT)/phantoms.csv
	hsqtool calibrate $(OUT)/raw/$*_laser.hdr $(FLUORESCENCE) -o $@

$(OUT)/%_r.h5: $(OUT)/phantoms.csv
	hsqtool calibrate $(OUT)/raw/$*_lamp.hdr $(REFLECTANCE) -o $@

$(OUT)/model.h5: $(PHANTOMS)
	hsqtool train $(OUT)/phantoms.csv $(TRAIN_OPTIONS) --report $(OUT)/scores.json -o $@

$(OUT)/dualband.h5: $(PHANTOMS)
	hsqtool train $(OUT)/phantoms.csv --method dualband -o $@

$(OUT)/map.h5: $(OUT)/model.h5 $(OUT)/scene_r.h5
	hsqtool calibrate $(OUT)/raw/scene_laser.hdr $(FLUORESCENCE) \
	  | hsqtool predict --reflectance $(OUT)/scene_r.h5 --model $< -o $@

$(OUT)/dualband_map.h5: $(OUT)/dualband.h5 $(OUT)/scene_f.h5 $(OUT)/scene_r.h5
	hsqtool correct-dualband $(OUT)/scene_f.h5 --reflectance $(OUT)/scene_r.h5 --model $< -o $@
