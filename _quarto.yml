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
              - core/kernels.ipynb
              - core/rows.ipynb
              - core/rng.ipynb
              - core/checks.ipynb
              - core/process.ipynb
          - section: "tokenizers: text to ids"
            contents:
              - tokenizers/protein.ipynb
              - tokenizers/fm4bio.ipynb
              - tokenizers/codon.ipynb
              - tokenizers/nucleotide.ipynb
              - tokenizers/alphabet.ipynb
              - tokenizers/kmers.ipynb
              - tokenizers/roles.ipynb
              - tokenizers/encoder.ipynb
              - tokenizers/saving.ipynb
              - tokenizers/base.ipynb
          - section: "readers: files to records"
            contents:
              - readers/readers.ipynb
              - readers/files.ipynb
              - readers/guessing.ipynb
              - readers/fasta.ipynb
              - readers/tables.ipynb
              - readers/bed.ipynb
          - section: "corpus: records to stored rows"
            contents:
              - corpus/corpus.ipynb
              - corpus/cleaning.ipynb
              - corpus/alignment.ipynb
              - corpus/windows.ipynb
              - corpus/tags.ipynb
              - corpus/cells.ipynb
              - corpus/tracks.ipynb
              - corpus/classes.ipynb
              - corpus/report.ipynb
              - corpus/building.ipynb
              - corpus/store.ipynb
              - corpus/distributed.ipynb
              - corpus/views.ipynb
              - corpus/concat.ipynb
              - corpus/saving.ipynb
              - corpus/clusters.ipynb
              - corpus/lookup.ipynb
              - corpus/splits.ipynb
              - corpus/groups.ipynb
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
              - batches/sampler.ipynb
              - batches/planner.ipynb
              - batches/dealer.ipynb
              - batches/writer.ipynb
              - batches/state.ipynb
              - batches/stream.ipynb
          - section: "audit: look at batches"
            contents:
              - audit/display.ipynb
              - audit/stats.ipynb
          - section: "models: batches to results"
            contents:
              - models/inputs.ipynb
              - models/resizing.ipynb
              - models/packing.ipynb
              - models/attention.ipynb
              - models/perplexity.ipynb
              - models/heads.ipynb
              - models/loss.ipynb
              - models/checkpoints.ipynb
              - models/epochs.ipynb
              - models/trainer.ipynb
              - models/variants.ipynb
              - models/mutations.ipynb
              - models/likelihood.ipynb
              - models/embeddings.ipynb
              - models/sizing.ipynb
              - models/sharing.ipynb
              - models/results.ipynb
              - models/sheets.ipynb
              - models/cli.ipynb
              - models/commands.ipynb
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
