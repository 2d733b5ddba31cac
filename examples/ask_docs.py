"""Answers a question about tokmill's docs, with LangChain and one `tokmill serve`.

pip install langchain-openai numpy
tokmill serve HuggingFaceTB/SmolLM2-360M-Instruct sentence-transformers/all-MiniLM-L6-v2 &
python3 examples/ask_docs.py "Which image formats can tokmill read?"
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

PASSAGES_SHOWN = 4


def passages(folder: Path) -> Iterator[Document]:
    """Each paragraph, and each row of a table, under the title of its page."""
    for page in sorted(folder.glob("*.md")):
        title, *paragraphs = page.read_text(encoding="utf-8").split("\n\n")
        for paragraph in paragraphs:
            is_table = paragraph.startswith("|")
            for text in paragraph.splitlines()[2:] if is_table else [paragraph]:
                if not text.startswith("#"):
                    yield Document(f"{title.lstrip('# ')}: {text}", metadata={"page": page.name})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question")
    parser.add_argument("--url", default="http://127.0.0.1:8080/v1")
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs")
    args = parser.parse_args()

    # Each route goes to the model of its task, so the name does not matter.
    server = {"base_url": args.url, "api_key": "unused", "model": "any"}
    # By default LangChain sends tiktoken's token ids, which mean something else to any other model.
    embeddings = OpenAIEmbeddings(**server, check_embedding_ctx_length=False)
    chat = ChatOpenAI(**server, temperature=0, max_completion_tokens=150)

    store = InMemoryVectorStore.from_documents(list(passages(args.docs)), embeddings)
    found = store.similarity_search(args.question, k=PASSAGES_SHOWN)
    context = "\n\n".join(passage.page_content for passage in found)
    instruction = f"Answer the user's question in a sentence, from these notes.\n\n{context}"
    print(chat.invoke([("system", instruction), ("user", args.question)]).text)
    print("Sources:", ", ".join(dict.fromkeys(passage.metadata["page"] for passage in found)))


if __name__ == "__main__":
    main()
