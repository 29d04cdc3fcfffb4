# nbs/_quarto.yml links to this file, and paths are relative to nbs/. Render with `make docs`.
project:
  type: website
  output-dir: _docs
  render: ["**/*.ipynb"]

from: markdown-smart # quotes stay straight, so that string values can be copied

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
    collapse-level: 2
    contents:
      - {text: Start here, href: index.ipynb}
      - walkthrough.ipynb
      - section: Tutorials
        contents:
          - tutorials/continue_esm2.ipynb
          - tutorials/secondary_structure.ipynb
          - tutorials/codon_model.ipynb
          - tutorials/paired_chains.ipynb
          - tutorials/genome.ipynb
          - tutorials/promoters.ipynb
          - tutorials/variants.ipynb
          - tutorials/audit.ipynb
          - tutorials/many_gpus.ipynb
      - section: Components
        contents:
          - api.ipynb
          - section: "core: primitives"
            contents:
              - {text: "Kernels and flat rows", href: core/kernels.ipynb}
              - core/rng.ipynb
              - {text: "Checks, ranks and progress", href: core/checks.ipynb}
          - section: "tokenizers: text to ids"
            contents:
              - tokenizers/protein.ipynb
              - tokenizers/fm4bio.ipynb
              - tokenizers/codon.ipynb
              - tokenizers/nucleotide.ipynb
              - tokenizers/roles.ipynb
              - tokenizers/base.ipynb
          - section: "readers: files to records"
            contents:
              - readers/readers.ipynb
              - readers/files.ipynb
              - readers/guessing.ipynb
              - {text: "FASTA, tables and BED", href: readers/fasta.ipynb}
          - section: "corpus: records to stored rows"
            contents:
              - corpus/corpus.ipynb
              - corpus/cleaning.ipynb
              - {text: "Windows and tags", href: corpus/windows.ipynb}
              - corpus/tracks.ipynb
              - {text: "Storing, saving and verifying", href: corpus/store.ipynb}
              - corpus/distributed.ipynb
              - {text: "Clusters and splits", href: corpus/clusters.ipynb}
          - section: "examples: a row to an example"
            contents:
              - examples/crop.ipynb
              - examples/masking.ipynb
              - examples/tracks.ipynb
              - examples/targets.ipynb
          - section: "batches: examples to batches"
            contents:
              - batches/loader.ipynb
              - batches/labels.ipynb
              - batches/collator.ipynb
              - batches/mixture.ipynb
              - {text: "Sampler, planner, dealer and state", href: batches/stream.ipynb}
              - batches/writer.ipynb
          - section: "audit: look at batches"
            contents:
              - audit/display.ipynb
              - audit/stats.ipynb
          - section: "models: batches to results"
            contents:
              - models/packing.ipynb
              - models/perplexity.ipynb
              - models/trainer.ipynb
              - models/variants.ipynb
              - models/embeddings.ipynb
              - models/cli.ipynb
              - models/train.ipynb
      - section: "compat: other projects' names"
        contents:
          - compat/bionemo.ipynb
          - compat/florabert.ipynb
      - section: Guides
        contents:
          - {text: Coming from another library, href: guides/coming_from.ipynb}
          - guides/benchmark.ipynb
          - guides/limits.ipynb
          - guides/contributors.ipynb

# Notebooks that the site shows as sections of a page, in this order. Each is in its page's folder.
sections:
  core/kernels.ipynb: [rows]
  core/checks.ipynb: [process]
  tokenizers/nucleotide.ipynb: [kmers]
  tokenizers/roles.ipynb: [encoder]
  tokenizers/base.ipynb: [alphabet, saving]
  readers/fasta.ipynb: [tables, bed]
  corpus/corpus.ipynb: [views, concat]
  corpus/cleaning.ipynb: [report]
  corpus/windows.ipynb: [tags]
  corpus/tracks.ipynb: [alignment, cells, classes]
  corpus/store.ipynb: [building, saving]
  corpus/clusters.ipynb: [lookup, splits, groups]
  batches/stream.ipynb: [sampler, planner, dealer, state]
  models/packing.ipynb: [attention, inputs, resizing]
  models/trainer.ipynb: [loss, epochs, heads]
  models/variants.ipynb: [mutations, likelihood]
  models/embeddings.ipynb: [sizing, sharing, results]
  models/cli.ipynb: [commands, sheets]
  models/train.ipynb: [checkpoints]
