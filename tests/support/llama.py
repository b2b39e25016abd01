"""A real `llama-server` on loopback, and the GGUF files that it reads."""

import json
import shutil
from contextlib import contextmanager

import gguf
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, pre_tokenizers, processors, trainers
from tokenizers.models import BPE
from transformers import AutoConfig, AutoTokenizer, PreTrainedTokenizerFast

from tests.support import lacking, server, tiny


def byte_level_tokenizer(texts):
    """As `tiny.make_tokenizer`, but of a kind that llama.cpp has too."""
    core = Tokenizer(BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = ["<unk>", "<s>", "<system>", "<user>", "<assistant>"]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator([*texts, "Yes", "No"], trainer)
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", chat_template=tiny.CHAT_TEMPLATE)


def write_gguf(folder, path, splitting="gpt-2"):
    """Converts a saved Llama at F32. `splitting` is llama.cpp's name for its pre-tokenizer."""
    config, tokenizer = AutoConfig.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    numbers, special = range(len(tokenizer)), tokenizer.added_tokens_decoder
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(numbers)))
    writer.add_token_types([gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in numbers])
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token("bos_token" in tokenizer.chat_template)
    writer.add_chat_template(tokenizer.chat_template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in load_file(folder / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp pairs a head's dimensions otherwise
            tensor = tensor.view(-1, 2, config.head_dim // 2, config.hidden_size).transpose(1, 2).reshape(tensor.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@contextmanager
def serving(path, name, *options, port=None):
    """Yields the address."""
    if not shutil.which("llama-server"):
        lacking("llama-server is not on PATH; .ci/tools.txt names its package")
    port, log = port or server.free_port(), path.with_suffix(".log")
    args = ["llama-server", "--model", path, "--alias", name, "--port", port, "--threads", 1, "--parallel", 2]
    with server.background([*args, "--ctx-size", 1024, "--cache-ram", 0, "--offline", *options], log) as process:
        url = f"http://127.0.0.1:{port}"
        server.wait_for(lambda: process.poll() is not None or server.answers(f"{url}/health"), 120, "llama-server")
        assert process.poll() is None, log.read_text()
        yield f"{url}/v1"
