# The HS-QFNet paper's rig: phantoms and a tumour are scanned and calibrated, and models are trained on the phantoms.
include ../common.mk

ifdef SMALL
BIN := 2
SIZE := 'shape = [96, 128]' 'photons = 1000'
phantoms_KEYS := $(SIZE) 'blood_percent = [0.5, 1]' 'intralipid_percent = [0.5, 1]' 'ppix_uM = [1, 4, 16]'
PHANTOM_NAMES := $(shell echo {A,B}{1,2}_{1..3})
TRAIN_OPTIONS ?= --epochs 1 --batch-size 256
else
BIN := 4
PHANTOM_NAMES := $(shell echo {A,B}{1..4}_{1..5})
endif

PHANTOMS := $(foreach name,$(PHANTOM_NAMES),$(OUT)/phantoms/$(name)_f.h5 $(OUT)/phantoms/$(name)_r.h5)
# The tumours' true reduced scattering at 500 nm, in 1/mm. It stands for what one touch of a fibre probe would measure.
MUSP_PER_MM := 2.8
tumour_KEYS += 'musp_per_mm = $(MUSP_PER_MM)'

$(eval $(call scan,phantoms))
$(eval $(call scan,tumour))

# A scan's references are in its folder. Fluorescence has its own flat: the white panel does not show the laser's profile.
%_f.h5: $(OUT)/phantoms.json $(OUT)/tumour.json
	hsqtool calibrate $*_fluorescence.h5 --dark $(@D)/fluorescence_dark.h5 --flat $(@D)/fluorescence_flat.h5 \
	  --bin $(BIN) -o $@

%_r.h5: $(OUT)/phantoms.json $(OUT)/tumour.json
	hsqtool calibrate $*_reflectance.h5 --dark $(@D)/reflectance_dark.h5 --white $(@D)/reflectance_white.h5 \
	  --bin $(BIN) -o $@

hs-qfnet_OPTIONS = $(TRAIN_OPTIONS)
no-cbam_OPTIONS = $(TRAIN_OPTIONS) --ablate cbam
no-reflectance_OPTIONS = $(TRAIN_OPTIONS) --ablate reflectance
dual-band_OPTIONS = --method dualband

$(OUT)/models/%.h5 $(OUT)/models/%.json: $(PHANTOMS)
	mkdir -p $(@D)
	hsqtool train $(OUT)/phantoms/phantoms.csv $($*_OPTIONS) --report $(@D)/$*.json -o $(@D)/$*.h5

# The first time point, as it really is and as each of METHODS maps it. FIRST_F and FIRST_R are its calibrated scans.
$(OUT)/first/truth.h5: $(OUT)/tumour.json
	mkdir -p $(@D)
	hsqtool convert $(OUT)/tumour/truth/tumour_t00.h5 --bands concentration_uM --bin $(BIN) -o $@

$(OUT)/first/%.h5: $(OUT)/models/%.h5 $(FIRST_F) $(FIRST_R)
	mkdir -p $(@D)
	hsqtool $(if $(filter dual-band,$*),correct-dualband,predict) $(FIRST_F) --reflectance $(FIRST_R) --model $< -o $@

$(OUT)/first/with-probe.h5: $(OUT)/models/hs-qfnet.h5 $(FIRST_F) $(FIRST_R)
	mkdir -p $(@D)
	hsqtool predict $(FIRST_F) --reflectance $(FIRST_R) --model $< --musp-per-mm $(MUSP_PER_MM) -o $@

$(OUT)/first.csv: $(foreach name,truth $(METHODS),$(OUT)/first/$(name).h5)
	{ echo name,cube; for name in truth $(METHODS); do echo "$$name,first/$$name.h5"; done; } > $@

$(OUT)/maps.png: $(OUT)/first.csv
	hsqtool plot --manifest $< --limits 0:13 -o $@
