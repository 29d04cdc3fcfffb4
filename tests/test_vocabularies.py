"Cleaning and masking follow from the vocabulary, whichever library's it is."

import pickle
import string
from itertools import product

import numpy as np
import pytest
from datasets import Dataset
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer, Tokenizer, models
from transformers import BertTokenizer, EsmTokenizer, PreTrainedTokenizerFast

import seqkit as sk
from seqkit.corpus.cleaning import Cleaner
from seqkit.tokenizers.roles import RESIDUES, roles_of

pytestmark = pytest.mark.usefixtures("quiet")
ESM2 = sk.ProteinTokenizer.esm2().convert_ids_to_tokens(range(33))
TRIPLETS = ["".join(bases) for bases in product("ACGT", repeat=3)]
SAPROT = [a + b for a in RESIDUES + "#" for b in "pynwrqhgdlvtmfsaeikc#"]
PROTBERT = "LAGVESIKRDTPNQFYHMCWXUBZO"
DNA = "".join(np.random.default_rng(0).choice(list("ACGT"), 40_000))


@pytest.fixture
def bert(tmp_path):
    def make(tokens):
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *tokens]
        (tmp_path / "vocab.txt").write_text("\n".join(tokens))
        return BertTokenizer.from_pretrained(tmp_path, do_lower_case=False)

    return make


@pytest.fixture
def esm(tmp_path):
    def make(tokens=None):
        tokens = ESM2 if tokens is None else [*ESM2[:4], "<mask>", *tokens]
        (tmp_path / "esm.txt").write_text("\n".join(tokens))
        return EsmTokenizer(str(tmp_path / "esm.txt"))

    return make


def bpe(text, **options):
    model = ByteLevelBPETokenizer(**options)
    pieces = [text[i : i + 200] for i in range(0, len(text), 200)]
    model.train_from_iterator(pieces, 330, special_tokens=["<pad>", "<mask>"], show_progress=False)
    names = {"pad_token": "<pad>", "mask_token": "<mask>"}
    return PreTrainedTokenizerFast(tokenizer_object=model._tokenizer, **names, **options)


def ids_of(texts, tokenizer, **options):
    return sk.Corpus.build(table(texts), tokenizer, **options).column("input_ids")


def table(texts):
    return Dataset.from_dict({"sequence": texts})


def spelled(text, tokenizer, **options):
    return " ".join(tokenizer.convert_ids_to_tokens(ids_of([text], tokenizer, **options)[0]))


def test_spaced_kmers_keep_their_spaces_and_are_no_gene(bert, tmp_path):
    dnabert, text = bert(TRIPLETS), "ACG CGT GTT TTG TGC GCA"
    (tmp_path / "kmers.tsv").write_text(f"sequence\tlabel\n{text}\t1\n1 taa aan\t0\n")
    corpus = sk.Corpus.build(tmp_path / "kmers.tsv", dnabert)
    assert corpus.column("input_ids") == dnabert([text, "TAA AAN"])["input_ids"]
    assert len(corpus[0]["input_ids"]) == 8 and corpus.report.unknown_symbols == {"N": 1}
    assert "internal_stop" not in corpus.report.counts
    assert spelled("ACG|CGT", dnabert, separator="[SEP]") == "[CLS] ACG [SEP] CGT [SEP]"
    with pytest.warns(UserWarning, match="needs a space between tokens"):
        assert sk.Corpus.from_sequences(["ACGT"], dnabert).report.counts["unknown"] == 1
    with pytest.raises(ValueError, match="text that is no token"):
        sk.Corpus.from_sequences(["ACGT"], dnabert, unknown="error")


def test_tokens_with_lower_case_or_digits_keep_them(esm):
    saprot = esm(SAPROT)
    assert ids_of(["1 #aMd EvV#"], saprot) == [saprot.encode("#aMdEvV#")]
    assert saprot.unk_token_id not in saprot.encode("#aMdEvV#") and "#" in roles_of(saprot).needs
    assert spelled("ACgt", esm("ACGTacgt")) == "<cls> A C g t <eos>"
    assert spelled("a1 C2", esm(["A1", "A2", "C1", "C2"])) == "<cls> A1 C2 <eos>"
    soft_masked = bpe(DNA[:2000] + DNA[2000:4000].lower())
    assert ids_of(["ACGTacgt"], soft_masked) == [soft_masked.encode("ACGTacgt")]


def test_a_byte_level_vocabulary_needs_nothing_kept():
    tokenizer = bpe(DNA[:4000])
    assert ids_of(["1 acgt-ACGT"], tokenizer) == [tokenizer.encode("ACGTACGT")]


@pytest.mark.parametrize("word", ["pS", "ecoli", "<Escherichia coli K-12>"])
def test_added_words_are_left_as_they_are(word, esm):
    for tokenizer in (sk.ProteinTokenizer.esm2(), esm()):
        tokenizer.add_tokens([word])
        assert spelled(f"mk{word}v-", tokenizer) == f"<cls> M K {word} V <eos>"
        roles = roles_of(tokenizer)
        assert roles.tags[33] and not roles.maskable[33] and len(roles.pool) == 20


def test_one_letter_vocabularies_take_the_table(esm, bert, monkeypatch):
    texts = ["MKJJJT", "MK<mask>V é", string.ascii_uppercase]
    tokenizer, protbert = esm(), bert(PROTBERT)
    for kind in (type(tokenizer), type(protbert)):
        monkeypatch.setattr(kind, "__call__", None)
    assert ids_of(texts, tokenizer) == ids_of(texts, sk.ProteinTokenizer.esm2())
    assert spelled("MKJJJT", tokenizer) == "<cls> M K <unk> <unk> <unk> T <eos>"
    assert ids_of(["LAG", "L A G"], protbert) == [[2, 5, 6, 7, 3]] * 2
    assert spelled("ACNRT", bert("ACGTN")) == "[CLS] A C N [UNK] T [SEP]"


def test_letters_that_depend_on_their_neighbours_take_no_table(bert):
    pieces = bert([*RESIDUES, *(f"##{letter}" for letter in RESIDUES)])
    assert spelled("MKV", pieces) == "[CLS] M ##K ##V [SEP]"


def test_a_table_without_an_unknown_token_leaves_odd_text_to_the_tokenizer():
    model = Tokenizer(models.BPE({base: i for i, base in enumerate("ACGT")}, []))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=model)
    assert ids_of(["ACGT"], tokenizer) == [[0, 1, 2, 3]]
    assert ids_of(["ANT"], tokenizer) == [tokenizer.encode("ANT")]


@pytest.mark.parametrize("text", ["MKV*{}LAG", "MKV|LAG", "mkv:lag"])
def test_a_named_separator(text, bert, esm):
    for tokenizer, separator in [
        (bert(PROTBERT), "[SEP]"),
        (esm(), "<eos>"),
        (sk.ProteinTokenizer.esm2(), "-"),
        (sk.ProteinTokenizer.esm2(), "X"),
        (sk.ProteinTokenizer(), "<eos>"),
    ]:
        tokens = spelled(text.format(separator), tokenizer, separator=separator).split()
        assert tokens[1:-1] == [*"MKV", separator, *"LAG"]
        roles = roles_of(tokenizer, separator)
        assert roles.tokens[roles.separator] == separator and not roles.maskable[roles.separator]


@pytest.mark.parametrize("separator", ["|", "", "A", "<cls>", "<pad>", "<unk>", "<mask>", 2])
def test_a_separator_that_cannot_be_one(separator):
    with pytest.raises(ValueError, match="separator"):
        Cleaner(sk.ProteinTokenizer.esm2(), separator=separator)


def test_colabfolds_colon_parts_chains(tmp_path):
    file = tmp_path / "colon_chains.csv"
    file.write_text("id,sequence\npair,MKTAYIAKQRQISF:GSHMLEDPVAGK\n")
    for tokenizer in (sk.ProteinTokenizer(), sk.FM4BioTokenizer()):
        corpus = sk.Corpus.build(file, tokenizer)
        assert corpus[0]["input_ids"] == tokenizer.encode("MKTAYIAKQRQISF|GSHMLEDPVAGK")
        assert corpus.report.examples["colon"] == ["pair"]
    with pytest.raises(ValueError, match=r"'pair' has ':'.*separator="):
        sk.Corpus.build(file, sk.ProteinTokenizer.esm2())
    with pytest.warns(UserWarning, match="separator="):
        sk.Corpus.from_sequences(["MKV|LAG"], sk.ProteinTokenizer.esm2())


def test_ambiguity_codes_are_no_targets_and_no_replacements(bert, esm):
    tokens = ["<pad>", "<unk>", "<mask>", "<bos>", "<eos>", *"ACGTN"]
    for tokenizer, expected in [
        (bert("ACGTN"), "ACGT"),
        (esm("ACGURYKMSWBDHVN-"), "ACGU"),
        (esm([*TRIPLETS, *"ACGTN"]), [*TRIPLETS, *"ACGT"]),
        (sk.ProteinTokenizer({token: i for i, token in enumerate(tokens)}), "ACGT"),
    ]:
        roles = pickle.loads(pickle.dumps(roles_of(tokenizer)))
        assert [roles.tokens[i] for i in roles.pool] == list(expected)
        assert np.flatnonzero(roles.maskable).tolist() == roles.pool.tolist()
    roles = roles_of(bpe(DNA[:4000] + "N" * 400))
    assert "NN" in roles.tokens and not roles.maskable[roles.tokens.index("NN")]
    assert set("".join(roles.tokens[i] for i in roles.pool)) == set("ACGT")


def test_genes_are_checked_past_their_tags(esm):
    genes = ["TTGAAAATGGCTTAA", "<LEPTO>ATGTAA<LEPTO>", "<LEPTO>GTGTAAGCC", "<LEPTO>ATGGC", ""]
    ours = sk.CodonTokenizer("rna")
    ours.add_tokens(["<LEPTO>"])
    examples = sk.Corpus.from_sequences(genes, ours).report.examples
    assert examples["start_codon"] == ["0", "2"] and examples["internal_stop"] == ["2"]
    assert examples["partial_codon"] == ["3"]
    assert sk.Corpus.from_sequences(genes[:1], esm(TRIPLETS)).report.counts["start_codon"] == 1


@pytest.mark.parametrize("kind", ["bpe", "prefixed", "spaced"])
def test_a_long_record_is_encoded_in_pieces(kind, bert, monkeypatch):
    text = (DNA * 7 + "A" * 3001 + DNA)[:300_000]
    if kind == "spaced":
        text = " ".join(text[i : i + 3] for i in range(70_000))
        model = BertWordPieceTokenizer(bert(TRIPLETS).get_vocab(), lowercase=False)
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=model._tokenizer)
    else:
        tokenizer = bpe(DNA[:4000] + "A" * 400, add_prefix_space=kind == "prefixed")
    expected, call, sizes = tokenizer(["ACG", text])["input_ids"], type(tokenizer).__call__, []

    def measured(self, texts, **options):
        sizes.append(len("".join(texts)))
        return call(self, texts, **options)

    monkeypatch.setattr(type(tokenizer), "__call__", measured)
    assert ids_of(["ACG", text], tokenizer) == expected and max(sizes) <= 2**16


def test_a_long_record_that_cannot_be_cut_is_refused(esm):
    with pytest.raises(ValueError, match="record '1' has 4,000,000 letters"):
        sk.Corpus.from_sequences(["ACG", DNA * 100], esm(TRIPLETS))


def test_which_stores_of_the_release_are_in_doubt(esm, bert):
    def in_doubt(tokenizer, *unknown):
        report = sk.Corpus.from_sequences(["ATG"], tokenizer).report
        report.unknown_symbols = dict.fromkeys(unknown, 1)
        return Cleaner(tokenizer).may_differ_from_release(report)

    for sound in (sk.ProteinTokenizer.esm2(), sk.FM4BioTokenizer(), sk.CodonTokenizer()):
        assert not in_doubt(sound, "J") and in_doubt(sound, ":")
    assert not in_doubt(esm()) and not in_doubt(bpe(DNA[:4000]))
    assert in_doubt(esm(), "J") and in_doubt(esm(SAPROT)) and in_doubt(bert(TRIPLETS))


def test_a_named_separator_numbers_the_chains_of_a_stored_corpus(bert, tmp_path):
    (tmp_path / "pairs.csv").write_text("h,l\nMKV,LA\n")
    for tokenizer, separator in [(bert(PROTBERT), "[SEP]"), (sk.ProteinTokenizer.esm2(), "-")]:
        options = {"column": ["h", "l"], "separator": separator, "path": tmp_path / "c"}
        sk.Corpus.build(tmp_path / "pairs.csv", tokenizer, **options)
        (batch,) = sk.MLMLoader(sk.Corpus.open(tmp_path / "c"), return_chain_ids=True)
        assert batch["chain_ids"][0, [1, 2, 3, 5, 6]].tolist() == [0, 0, 0, 1, 1]


def test_a_fasta_line_of_saprot_may_start_with_a_hash(esm, tmp_path):
    (tmp_path / "a.fasta").write_text(">a\nMdEv\n#aV#\n")
    saprot = esm(SAPROT)
    assert sk.Corpus.build(tmp_path / "a.fasta", saprot)[0]["input_ids"] == saprot.encode(
        "MdEv#aV#"
    )


def test_an_a3m_with_its_gaps_gives_equally_long_rows(tmp_path):
    (tmp_path / "a.a3m").write_text(">a\nMKTAY\n>b\nMKggT-Y\n")
    esm2 = sk.ProteinTokenizer.esm2()
    corpus = sk.Corpus.build(tmp_path / "a.a3m", esm2, keep_gaps=True)
    assert corpus.column("input_ids") == esm2(["MKTAY", "MKT-Y"])["input_ids"]
