# Two dyes in a mouse: spectra measured in wells, against those that MCR finds in the animal (Xu and Rice 2009).
include ../common.mk

ifdef SMALL
mouse_KEYS := 'shape = [72, 96]' 'photons = 2000'
endif
$(eval $(call scan,mouse))
SCANS := $(OUT)/mouse
NAMES := --names autofluorescence,af680,af750
# On a real mouse these would be drawn in ImageJ, or given as circles.
SITES := $(SCANS)/truth/mouse_regions.tif

all: $(addprefix $(OUT)/,mcr.png library.png spectra.png residuals.png sites.png overlay.png)

$(OUT)/%_f.h5: $(OUT)/mouse.json
	hsqtool calibrate $(SCANS)/$*_fluorescence.h5 --dark $(SCANS)/fluorescence_dark.h5 \
	  --flat $(SCANS)/fluorescence_flat.h5 --response $(SCANS)/truth/response.csv -o $@

$(OUT)/%_photo.h5: $(OUT)/mouse.json
	hsqtool calibrate $(SCANS)/$*_photo.h5 --dark $(SCANS)/photo_dark.h5 --white $(SCANS)/photo_white.h5 -o $@

$(OUT)/%_body.tif: $(OUT)/%_photo.h5
	hsqtool mask $< --otsu --fill-holes --largest 1 -o $@

# The in-vitro library: the dyes alone in their wells, and the autofluorescence of a mouse without them.
$(OUT)/wells.csv: $(OUT)/wells_f.h5
	hsqtool unmix-mcr $< --names af680,af750 --save-spectra $@ -o /dev/null

$(OUT)/control.csv: $(OUT)/control_f.h5 $(OUT)/control_body.tif
	hsqtool unmix-mcr $< --mask $(word 2,$^) --names autofluorescence --save-spectra $@ -o /dev/null

$(OUT)/library.csv: $(OUT)/control.csv $(OUT)/wells.csv
	cut -d, -f3- $(OUT)/wells.csv | paste -d, $< - > $@

$(OUT)/library.h5: $(OUT)/mouse_f.h5 $(OUT)/mouse_body.tif $(OUT)/library.csv
	hsqtool unmix-mcr $< --mask $(word 2,$^) --library $(word 3,$^) --save-residual $(OUT)/library-residual.h5 -o $@

# MCR is told only that each dye has one peak, where its emission starts, and roughly where it was injected.
$(OUT)/near-%.tif: $(OUT)/mouse_photo.h5
	hsqtool mask $< --inside $(SITES):$* --grow $(if $(SMALL),9,30) -o $@

$(OUT)/mcr.h5: $(OUT)/mouse_f.h5 $(OUT)/mouse_body.tif $(OUT)/near-2.tif $(OUT)/near-3.tif
	hsqtool unmix-mcr $< --mask $(word 2,$^) $(NAMES) --unimodal af680 --unimodal af750 \
	  --zero-below-nm af680=670 --zero-below-nm af750=730 --only-in af680=$(word 3,$^) --only-in af750=$(word 4,$^) \
	  --save-spectra $(OUT)/mcr.csv --save-residual $(OUT)/mcr-residual.h5 --report $(OUT)/mcr.json -o $@

# MCR's spectra are then frozen, and applied with no hint of where the dyes are. They must find none in the control.
$(OUT)/%_frozen.h5: $(OUT)/%_f.h5 $(OUT)/%_body.tif $(OUT)/mcr.h5
	hsqtool unmix-mcr $< --mask $(word 2,$^) --library $(OUT)/mcr.csv -o $@

$(OUT)/mcr.png $(OUT)/library.png: %.png: %.h5
	hsqtool plot $< -o $@

$(OUT)/spectra.png: $(OUT)/mcr.h5 $(OUT)/library.csv
	hsqtool plot $< --kind spectra --compare $(word 2,$^) -o $@

$(OUT)/overlay.png: $(OUT)/mcr.h5 $(OUT)/mouse_photo.h5 $(OUT)/mouse_body.tif
	hsqtool plot $< --kind composite --band af680 --band af750 --over $(word 2,$^) --mask $(word 3,$^) -o $@

$(OUT)/residuals.png: $(OUT)/library.h5 $(OUT)/mcr.h5
	printf '%s\n' name,cube library,library-residual.h5 mcr,mcr-residual.h5 > $(OUT)/residuals.csv
	hsqtool plot --manifest $(OUT)/residuals.csv -o $@

$(OUT)/sites.csv: $(OUT)/library.h5 $(OUT)/mouse_frozen.h5 $(OUT)/control_frozen.h5
	printf '%s\n' name,cube library,library.h5 mcr,mouse_frozen.h5 control,control_frozen.h5 > $(OUT)/maps.csv
	hsqtool roi --manifest $(OUT)/maps.csv --by name --region skin,neck,back=$(SITES) --background skin -o $@

$(OUT)/sites.png: $(OUT)/sites.csv
	hsqtool plot $< -o $@
