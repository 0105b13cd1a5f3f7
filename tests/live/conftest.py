from tests.support.live import built_in_model, llama_server, real_models, tiny_model

__all__ = ["built_in_model", "llama_server", "real_models", "tiny_model"]
