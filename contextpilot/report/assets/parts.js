// The page's data: each part is deflated JSON in base64, unpacked when it is first needed.

const bytesOf = (text) => Uint8Array.from(text, (character) => character.charCodeAt(0));

async function unpack(name) {
  const packed = atob(document.getElementById(name).textContent);
  const stream = new Blob([bytesOf(packed)]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

const vocabularies = {};
const vocabularyNamed = (name) => (vocabularies[name] ??= unpack(name));
