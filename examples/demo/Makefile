# The main job on the virtual rig: scan 40 phantoms and four tumours, calibrate, train, and map the tumours.
# The picture shows the truth, the network alone, the network told the true scattering, and dual-band.
METHODS := hs-qfnet with-probe dual-band
tumour_KEYS = $(SIZE) 'ppix_uM = [12, 6, 6, 2]'
FIRST_F = $(OUT)/tumour/tumour_t00_f.h5
FIRST_R = $(OUT)/tumour/tumour_t00_r.h5
include ../phantoms.mk

all: $(OUT)/maps.png $(OUT)/model.h5
	@echo "The picture is $(abspath $<)"

# The name that benchmarks/gpu.py reads.
$(OUT)/model.h5: | $(OUT)/models/hs-qfnet.h5
	ln -sf models/hs-qfnet.h5 $@
