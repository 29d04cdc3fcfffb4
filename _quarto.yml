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
          - readers/readers.ipynb
          - corpus/corpus.ipynb
          - corpus/cleaning.ipynb
          - corpus/clusters.ipynb
          - examples/crop.ipynb
          - examples/masking.ipynb
          - batches/loader.ipynb
          - batches/collator.ipynb
          - models/packing.ipynb
          - audit/display.ipynb
          - audit/stats.ipynb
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
          - corpus/store.ipynb
          - guides/contributors.ipynb
      - section: How it works
        contents:
          - section: Kernels
            contents:
              - core/kernels.ipynb
              - core/rows.ipynb
              - core/checks.ipynb
              - core/process.ipynb
              - core/rng.ipynb
          - section: Text to ids
            contents:
              - tokenizers/alphabet.ipynb
              - tokenizers/base.ipynb
              - tokenizers/roles.ipynb
              - tokenizers/saving.ipynb
          - section: Files to rows
            contents:
              - readers/files.ipynb
              - readers/formats.ipynb
              - readers/fasta.ipynb
              - readers/tables.ipynb
              - readers/columns.ipynb
              - readers/numbers.ipynb
              - readers/tidy.ipynb
              - corpus/report.ipynb
              - corpus/building.ipynb
          - section: Rows to batches
            contents:
              - examples/targets.ipynb
              - batches/planner.ipynb
              - batches/writer.ipynb
          - section: Looking and training
            contents:
              - audit/plots.ipynb
              - models/inputs.ipynb
              - models/checkpoints.ipynb
