site_name: cenote
site_description: A small, fast engine for convolutional networks
site_dir: build/site
strict: true
exclude_docs: "*.py"
hooks: [scripts/site_pages.py]
watch: [README.md, CONTRIBUTING.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the reader's own fonts: the site fetches nothing from elsewhere
  icon:
    logo: material/waves
  palette:
    primary: teal
    accent: teal
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Home: index.md
  - first-steps.md
  - Guides:
      - models.md
      - fine-tuning.md
      - pytorch.md
      - porting.md
      - onnx.md
      - switching.md
      - pooling.md
      - conventions.md
      - training.md
      - int8.md
      - export.md
      - gpu.md
      - volumes.md
      - scale.md
  - Reference:
      - performance.md
      - cli.md
      - precision.md
      - limits.md
      - platforms.md
      - ops.md
      - API:
          - api/cenote.md
          - api/nn.md
          - api/optim.md
          - api/quant.md
          - api/zoo.md
          - api/compat.md
          - api/onnx_backend.md
          - api/onnxruntime.md
          - api/results.md
      - Licence: licence.md
  - Development:
      - contributing.md
      - architecture.md
      - pooling-kernels.md
      - adding-an-op.md
