PYTHON ?= python3
VENV ?= .venv

.PHONY: demo reference test
demo: $(VENV)/installed
	$(VENV)/bin/lmkl demo

reference: $(VENV)/installed
	$(VENV)/bin/python docs/make_reference.py

test: $(VENV)/installed-for-tests
	$(VENV)/bin/pytest -m 'not slow' --numprocesses auto --maxprocesses 4 --dist loadfile

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/installed-for-tests: $(VENV)/installed
	$(VENV)/bin/pip install --quiet --editable '.[test]'
	touch $@
