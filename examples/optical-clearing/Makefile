# Skin is cleared over a fluorescent gel, and NMF follows each source through 160 spectra (Rakotomanga et al. 2019).
include ../common.mk

skin_KEYS := $(if $(SMALL),'photons = 500')
$(eval $(call scan,skin))
SCANS := $(OUT)/skin
# METHOD=mu is the paper's algorithm.
METHOD ?= hals

all: $(addprefix $(OUT)/,spectra.png $(foreach fit,nmf-3 nmf-4 mcr,$(fit)-sources.png $(fit)-kinetics.png $(fit).csv))

# Eight times, five LEDs and four separations become the labelled rows of one cube.
$(OUT)/spectra.h5: $(OUT)/skin.json
	hsqtool convert $(SCANS)/manifest.csv --stack rows --cubes fluorescence | \
	  hsqtool calibrate --dark $(SCANS)/fluorescence_dark.h5 --flat $(SCANS)/fluorescence_flat.h5 \
	    --response $(SCANS)/truth/response.csv -o $@

# The paper fits three sources and four, and divides each weight by its value before clearing.
$(OUT)/nmf-%.h5: $(OUT)/spectra.h5
	hsqtool unmix-nmf $< -k $* --method $(METHOD) --relative-to time_min=0 --report $(OUT)/nmf-$*.json -o $@

# The gel shows in every spectrum, so blind sources are mixtures. Knowing where it does not emit narrows them.
$(OUT)/mcr.h5: $(OUT)/spectra.h5
	hsqtool unmix-mcr $< --names dermis,flavins,gel --unimodal dermis --unimodal flavins --zero-below-nm gel=620 \
	  --relative-to time_min=0 --report $(OUT)/mcr.json -o $@

$(OUT)/%.csv: $(OUT)/%.h5
	hsqtool convert $< -o $@

$(OUT)/%-sources.png: $(OUT)/%.h5
	hsqtool plot $< --kind spectra -o $@

$(OUT)/%-kinetics.png: $(OUT)/%.h5
	hsqtool plot $< -o $@

$(OUT)/spectra.png: $(OUT)/spectra.h5
	hsqtool plot $< -o $@
