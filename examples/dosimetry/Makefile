# How wide must a spot be to treat the bottom of a tumour, and how sure is that? The scene is spot.toml.
include ../common.mk

SIMULATE := hsqtool mc-simulate $(if $(SMALL),--target-error 10%)

all: $(addprefix $(OUT)/,axis.png isodose.png axis.csv unsure.json)

$(OUT)/spot.h5: spot.toml
	mkdir -p $(OUT)
	$(SIMULATE) $< --save-dose $(OUT)/dose.h5 --save-axis $(OUT)/axis.h5 --report $(OUT)/spot.json -o $@

# The noise is far less than what is unknown about the tissue. Take the 10 mm spot, and vary the tumour.
$(OUT)/unsure.toml: spot.toml
	mkdir -p $(OUT)
	sed -e 's/^sweep.diameter_mm = .*/diameter_mm = 10/' \
	  -e 's/^musp_per_mm = 1.5$$/sweep.musp_per_mm = [1, 2.2]/' \
	  -e 's/^blood_fraction = 0.03$$/sweep.blood_fraction = [0.015, 0.06]/' $< > $@

$(OUT)/unsure.json: $(OUT)/unsure.toml
	$(SIMULATE) $< --report $@ -o $(OUT)/unsure.h5

$(OUT)/axis.csv: $(OUT)/spot.h5
	hsqtool convert $(OUT)/axis.h5 -o $@

$(OUT)/axis.png: $(OUT)/spot.h5
	hsqtool plot $(OUT)/axis.h5 -o $@

$(OUT)/isodose.png: $(OUT)/spot.h5
	hsqtool plot $(OUT)/dose.h5 -o $@
