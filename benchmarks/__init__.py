"seqkit beside its peers. Run `make bench`."

import os

os.environ["TOKENIZERS_PARALLELISM"] = "false"  # one core for everyone
