# nbs/_quarto.yml links to this file, and paths are relative to nbs/. Render with `make docs`.
project:
  type: website
  output-dir: _docs
  render: ["**/*.ipynb"]

format:
  html:
    theme: [cosmo, site.scss]
    toc: true
    html-math-method: mathml
    grid: {body-width: 900px}

website:
  title: seqkit
  page-navigation: true
  sidebar:
    style: docked
    search: true
    collapse-level: 1
    contents:
      - {text: Start here, href: index.ipynb}
      - section: Tutorials
        contents:
          - tutorials/continue_esm2.ipynb
          - tutorials/codon_model.ipynb
          - tutorials/paired_chains.ipynb
          - tutorials/promoters.ipynb
          - tutorials/audit.ipynb
          - tutorials/many_gpus.ipynb
      - section: Components
        contents:
          - api.ipynb
          - tokenizers/protein.ipynb
          - tokenizers/fm4bio.ipynb
          - tokenizers/codon.ipynb
          - data/samples.ipynb
          - data/readers.ipynb
          - data/corpus.ipynb
          - data/cleaning.ipynb
          - data/clusters.ipynb
          - batches/crop.ipynb
          - batches/masking.ipynb
          - batches/loader.ipynb
          - batches/collators.ipynb
          - models/packing.ipynb
          - models/display.ipynb
          - models/stats.ipynb
          - models/perplexity.ipynb
          - compat/bionemo.ipynb
          - compat/florabert.ipynb
          - models/cli.ipynb
          - models/train.ipynb
      - section: Guides
        contents:
          - {text: Coming from another library, href: guides/coming_from.ipynb}
          - guides/benchmark.ipynb
          - guides/limits.ipynb
          - data/store.ipynb
          - guides/contributors.ipynb
      - section: How it works
        contents:
          - section: Kernels
            contents:
              - internals/jit.ipynb
              - internals/rows.ipynb
              - internals/views.ipynb
              - internals/checks.ipynb
              - batches/rng.ipynb
          - section: Text to ids
            contents:
              - tokenizers/alphabet.ipynb
              - tokenizers/base.ipynb
              - tokenizers/roles.ipynb
              - tokenizers/saving.ipynb
          - section: Files to rows
            contents:
              - data/files.ipynb
              - data/formats.ipynb
              - data/fasta.ipynb
              - data/tables.ipynb
              - data/columns.ipynb
              - data/numbers.ipynb
              - data/tidy.ipynb
              - data/report.ipynb
              - data/chunks.ipynb
              - data/atomic.ipynb
              - data/building.ipynb
          - section: Rows to batches
            contents:
              - batches/rules.ipynb
              - batches/targets.ipynb
              - batches/sampling.ipynb
              - batches/layout.ipynb
          - section: Looking and training
            contents:
              - internals/unbatch.ipynb
              - models/plots.ipynb
              - internals/models.ipynb
              - internals/checkpoints.ipynb
