site_name: fastrel
site_description: How reliable a score is, and how sure that answer is.
site_dir: build/site
use_directory_urls: false # so that the pages also open from a folder
strict: true
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/reference.py]
extra_css: [wide.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # web fonts would come from the internet
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - def_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

nav:
  - Start:
      - Home: index.md
      - From an export to a paper: tutorial.md
      - Without code: app.md
      - Choosing a coefficient: choosing.md
      - Coming from other software: migrating.md
      - From R and Quarto: r.md
  - Questionnaires:
      - Omega and the item table: scale.md
      - Alpha: alpha.md
      - Split-halves: split-halves.md
      - The best split: best-split.md
      - Comparing alphas: compare.md
      - Short forms: short-forms.md
      - Scale scores: scores.md
      - Your own statistic: bootstrap.md
  - Tests:
      - From an exam to its technical report: exam.md
      - Cut scores: decisions.md
  - Raters:
      - Scores and categories: raters.md
      - Tasks and raters together: generalizability.md
  - Repeated measures:
      - Test and retest: retest.md
      - Diaries: multilevel.md
      - Panels: panels.md
  - Tasks:
      - Task scores: tasks.md
      - Trial files: trial-files.md
  - Arrays:
      - Many measures: measures.md
  - Your data:
      - Files: files.md
      - Layouts: layouts.md
      - Items, keys and checks: data-checks.md
      - Missing answers: missing.md
      - Large data: large-data.md
  - Planning and reporting:
      - Planning a study: planning.md
      - Simulation: simulation.md
      - Intervals and survey designs: intervals.md
      - Plots and reports: reports.md
  - Reference:
      - Options and results: options.md
      - Python reference: reference.md
      - Coverage: coverage.md
      - Benchmarks: benchmarks.md
      - Limits: limits.md
      - Contributing: contributing.md
