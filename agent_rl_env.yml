# The GPU environment: Linux x86_64, with an NVIDIA driver for CUDA 13.
#
#   conda env create -f agent_rl_env.yml
#   conda activate agent_rl
#   pip install --no-deps -e .
name: agent_rl
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  # Compilers and headers of torch's CUDA version, for the kernels that vLLM builds as it starts.
  # They link against the driver's stub in lib/stubs, which a launch adds to LIBRARY_PATH.
  - cuda-nvcc=13.0
  - cuda-libraries-dev=13.0
  - pip:
      # The pins of verl[vllm]. The extra itself would add Megatron, video and test packages that we never import.
      - verl==0.9.1
      - vllm==0.24.0
      - torch==2.11.0
      - torchaudio==2.11.0
      - torchvision==0.26.0
      - transformers==5.9.0
      # The trainer.
      - fastapi==0.136.3
      - msgspec==0.23.0
      - numpy==2.3.5
      - nvtx==0.2.17
      - orjson==3.13.0
      - psutil==7.2.2
      - pyzmq==27.3.0
      - ray[default]==2.61.0
      - safetensors==0.8.0
      - tensordict==0.10.0
      - TransferQueue==0.1.11
      - uvicorn==0.58.0
      - wandb==0.32.0
      # The agent.
      - aiohttp==3.14.5
      - async-lru==2.5.0
      - beautifulsoup4==4.15.0
      - cachetools==8.0.5
      - elasticsearch[async]==9.6.2
      - huggingface-hub==1.33.0
      - hydra-core==1.3.8
      - ijson==3.6.0
      - immutabledict==4.3.1
      - jinja2==3.1.6
      - lxml==6.1.3
      - markdownify==1.2.4
      - openai==3.76.1
      - openpyxl==3.1.5
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - pypdfium2==5.15.2
      - python-dotenv==1.2.4
      - pyyaml==6.0.5
      - rich==15.0.0
      - tantivy==0.27.0
      - tenacity==9.2.1
      - tokenizers==0.22.2
