PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test
demo: $(VENV)/installed
	$(VENV)/bin/lmkl demo

test: $(VENV)/installed-for-tests
	$(VENV)/bin/pytest -m 'not slow'

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/installed-for-tests: $(VENV)/installed
	$(VENV)/bin/pip install --quiet --editable '.[test]'
	touch $@
