#include "import/import.h"

#include "import/format.h"
#include "import/named_weights.h"
#include "import/onnx/lower.h"
#include "import/onnx/read/read.h"
#include "import/plumb/plumb.h"
#include "import/stablehlo/stablehlo.h"
#include "import/tosa/tosa.h"
#include "import/typical_dims.h"

static plumb_imported import_any_format(plumb_builder *b, const plumb_import_request *request) {
  plumb_import_request decoded = *request;
  decoded.model = plumb_decoded_model(b, request->model);
  b->budget.source_bytes += decoded.model.size;
  plumb_symbols_forget(&b->symbols);  // Those of an earlier model.
  switch (plumb_detect_format(b, decoded.model)) {
    case PLUMB_FORMAT_ONNX: return plumb_lower_onnx(b, plumb_read_onnx(b, &decoded), request);
    case PLUMB_FORMAT_TORCH_ONNX:
      return plumb_lower_onnx(b, plumb_read_torch_onnx(b, decoded.model), request);
    case PLUMB_FORMAT_TOSA: return plumb_import_tosa(b, &decoded);
    case PLUMB_FORMAT_IR: {
      plumb_imported imported = plumb_import_ir(b, &decoded);
      plumb_resolve_parameters(b, imported.module);
      return imported;
    }
    default: return plumb_import_stablehlo(b, &decoded);
  }
}

plumb_imported plumb_import(plumb_builder *b, const plumb_import_request *request) {
  plumb_begin_named_weights(b, request->options);
  plumb_imported imported = import_any_format(b, request);
  if (!request->set) plumb_apply_typical_dims(b, request->options, imported.module);
  return imported;
}
