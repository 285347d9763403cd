# Each target sets up all that it needs, in a virtual environment in this folder.
#   With a ROS 2 distribution sourced: that distribution, and its own NumPy.
#   Otherwise: ROS 2 from wheels. WHEELS=jazzy gives Jazzy with NumPy 1.26 in place of Kilted with NumPy 2.
#   PINS=FILE holds packages to the versions in a pip constraints file.
WHEELS ?= kilted
PYTHON ?= python3
ifneq ($(and $(ROS_DISTRO),$(AMENT_PREFIX_PATH)),)
  ROS := sourced
  VENV ?= .venv-$(ROS_DISTRO)
else
  ROS := $(WHEELS)
  VENV ?= .venv$(if $(filter-out kilted,$(WHEELS)),-$(WHEELS)-wheels)
endif
RUN := $(VENV)/bin/python -m

.PHONY: demo test bench lint install clean
.DEFAULT_GOAL := install

install: $(VENV)/.ready
	@echo "Ready: $(VENV)/bin/registration-ros --help"

demo: $(VENV)/.ready
	$(RUN) registration_ros demo $(ARGS)

test: $(VENV)/.ready
	$(RUN) pytest $(ARGS)

bench: $(VENV)/.with-bench
	$(RUN) benchmarks $(ARGS)

lint: $(VENV)/.with-lint
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy registration_ros

clean:
	rm -rf $(VENV) build dist *.egg-info

$(VENV)/.ready: setup.py tools/make_venv.sh $(wildcard requirements/*.txt)
	bash tools/make_venv.sh $(PYTHON) $(VENV) $(ROS) $(PINS)
	@touch $@

$(VENV)/.with-%: $(VENV)/.ready
	$(RUN) pip install -q --disable-pip-version-check -c $(VENV)/constraints.txt -e '.[$*]'
	@touch $@
