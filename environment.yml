# In a clone: conda env create -f environment.yml
# For models @local, then run: pip install ".[local]"
name: evalkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.12
  - jupyterlab>=4.2
  - statsmodels
  - aiohttp>=3.10
  - anywidget>=0.9
  - httpx>=0.28
  - ipython>=8
  - ipywidgets>=8.1
  - jinja2>=3.1
  - jsonschema>=4.23
  - loky>=3.5
  - lxml>=5.2
  - markdown-it-py>=3
  - matplotlib-base>=3.9  # matplotlib without Qt
  - numpy>=2
  - openpyxl>=3.1
  - orjson>=3.10
  - pandas>=2.2
  - platformdirs>=4
  - polib>=1.2
  - pyarrow>=17
  - pyyaml>=6
  - referencing>=0.28.4
  - regex>=2024.11.6
  - sacrebleu>=2.6,<3
  - scipy>=1.14
  - tqdm>=4.66
  - traitlets>=5
  - pip
  - pip:
      - .  # evalkit, and its few dependencies that are not listed above
