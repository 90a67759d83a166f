"""The built-in tools with the result fields that the released checkpoints were trained on. The sentences are ours."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from contextpilot.agent.context import Context
from contextpilot.agent.tool import Reshape, Tool, reshaped
from contextpilot.agent.tools.reading import CHUNKS_AT_ONCE, search
from contextpilot.agent.wording import Stubs

Result = dict[str, Any]

_SUCCESS = {"status": "success"}
_SCORE_DECIMALS = 3


def with_released_results(tools: Mapping[str, Tool], stubs: Stubs) -> dict[str, Tool]:
    reshapes: dict[str, Reshape] = {
        "plan": lambda result, args, context: result | {"message": "The plan is noted. Go on with it."},
        "analyzeText": lambda result, args, context: result | {"file_name": "attached_document.txt"},
        "buildIndex": lambda result, args, context: result | {"index_id": "document_index"},
        "checkBudget": _budget,
        "searchEngine": _search,
        "readMultiChunks": _several_chunks,
        "note": lambda result, args, context: result | _SUCCESS,
        "readNote": _note,
        "updateNote": _update,
        "memorize": lambda result, args, context: result | _SUCCESS | {"structured": True},
        "loadMemory": _memory,
        "updateMemory": _memory_update,
        "deleteContext": lambda result, args, context: deletion_result(result, context),
        "truncateContext": partial(_edit, stubs, "truncated_length"),
        "summarizeContext": partial(_edit, stubs, "summary_length"),
        "compressContext": partial(_compression, stubs),
    }
    return {name: _released(tool, reshapes[name]) if name in reshapes else tool for name, tool in tools.items()}


def deletion_result(result: Result, context: Context) -> Result:
    return result | {"deleted_role": context.history[result["deleted_msg_id"]].role}


def _released(tool: Tool, reshape: Reshape) -> Tool:
    if tool.name == "searchEngine":
        tool = replace(tool, run=partial(search, decimals=_SCORE_DECIMALS))
    return reshaped(tool, reshape)


def _budget(result: Result, args: Any, context: Context) -> Result:
    return {key: result[key] for key in ("conv_rounds", "available_tokens", "available_rounds")}


def _search(result: Result, args: Any, context: Context) -> Result:
    if result["retrieved_chunks"]:
        return result
    return {"retrieved_chunks": [], "message": "No chunk matches these keywords.", "keywords": result["keywords"]}


def _several_chunks(result: Result, args: Any, context: Context) -> Result:
    return {
        "retrieved_chunks": result["retrieved_chunks"],
        "chunk_ids": result["chunk_ids"],
        "requested_count": len(args.chunk_ids),
        "returned_count": len(result["retrieved_chunks"]),
        "max_chunks_once": CHUNKS_AT_ONCE,
        "truncated": result["truncated"],
    }


def _note(result: Result, args: Any, context: Context) -> Result:
    return {"summary": result["summary"], "full_content": result["content"], "content": result["content"]}


def _update(result: Result, args: Any, context: Context) -> Result:
    return result | {"message": f"Applied {args.mode} to '{args.key}'."}


def _memory_update(result: Result, args: Any, context: Context) -> Result:
    return _update(result, args, context) | ({} if args.mode == "delete" else {"structured": True})


def _memory(result: Result, args: Any, context: Context) -> Result:
    ours, stored = result["memory"], context.memories
    memory = {"key": ours["key"], "summary": ours["summary"], "full_content": ours["content"], **ours}
    memory["relations"] = [relation.model_dump() for relation in stored[args.key].relations]
    related = [
        {
            "key": other["key"],
            "summary": other["summary"],
            "episodes": "\n".join(stored[other["key"]].episodes),
            "score": other["score"],
        }
        for other in result["related_memories"]
    ]
    return {"memory": memory, "directly_related_memories": related}


def _edit(stubs: Stubs, length_key: str, result: Result, args: Any, context: Context) -> Result:
    # The result's own id then takes the place of `msg_id`, as it did in the checkpoints' training.
    return {**_SUCCESS, "msg_id": args.msg_id, length_key: len(stubs.text_for(context.edits[args.msg_id]))}


def _compression(stubs: Stubs, result: Result, args: Any, context: Context) -> Result:
    start = {**_SUCCESS, "msg_id": args.msg_id, "compression_rate": float(args.compression_rate)}
    return start | _edit(stubs, "compressed_length", result, args, context) | {"fallback_used": False}
