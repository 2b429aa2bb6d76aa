# From the repository's root: docker build -f deploy/Dockerfile -t lmkl-dask .
FROM python:3.11-slim
COPY pyproject.toml README.md LICENSE /source/
COPY lmkl_dask /source/lmkl_dask
RUN pip install --no-cache-dir '/source[s3]' && useradd --create-home --uid 1000 lmkl
USER 1000
WORKDIR /home/lmkl
CMD ["lmkl", "--help"]
