"""An example client: python serve/client.py ITEM [ITEM ...]"""

import argparse
import json
import os
import urllib.request

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("items", nargs="+", help="the session's items, oldest first")
parser.add_argument("--url", default="http://127.0.0.1:8000")
parser.add_argument("-k", type=int, default=5)
options = parser.parse_args()

headers = {"Content-Type": "application/json"}
if key := os.environ.get("RAYREC_API_KEY"):
    headers["Authorization"] = f"Bearer {key}"
body = json.dumps({"items": options.items, "k": options.k}).encode()
with urllib.request.urlopen(urllib.request.Request(f"{options.url.rstrip('/')}/recommend", body, headers)) as response:
    for item in json.load(response)["items"]:
        print(f"{item['id']}\t{item['score']:.2f}")
