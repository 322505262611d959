"""Turn the Cranfield collection into documents.csv, queries.csv and qrels.txt.

Usage: python cranfield.py SOURCE OUT. SOURCE holds cran.all.1400.xml.gz, cran.qry.xml and
cranqrel.trec.txt.
"""

import gzip
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import polars as pl


def extract_text(element, tag):
    return " ".join(element.findtext(tag).split())


def main(source_directory, output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    abstracts = gzip.decompress((source_directory / "cran.all.1400.xml.gz").read_bytes()).decode()
    documents = ElementTree.fromstring(f"<all>{abstracts}</all>")
    rows = [
        {"item_id": extract_text(document, "docno"), "text": extract_text(document, "text")}
        for document in documents
    ]
    pl.DataFrame(rows).write_csv(output_directory / "documents.csv")
    # The labels number the queries by their position in the file, and not by their <num>.
    topics = enumerate(ElementTree.parse(source_directory / "cran.qry.xml").getroot(), 1)
    rows = [{"query_id": index, "query": extract_text(topic, "title")} for index, topic in topics]
    pl.DataFrame(rows).write_csv(output_directory / "queries.csv")
    shutil.copyfile(source_directory / "cranqrel.trec.txt", output_directory / "qrels.txt")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
