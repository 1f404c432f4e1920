service: services.service:service
name: streamcoco
description: Makes a deployed classifier more accurate without retraining it.
include:
  - /streamcoco/
  - /services/service.py
  - /pyproject.toml
  - /README.md
  - /LICENSE
exclude:
  - __pycache__/
python:
  lock_packages: false
envs:
  - name: BENTOML_DO_NOT_TRACK
    value: "true"
