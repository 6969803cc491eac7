name: napari-pluto
display_name: PLUTO
categories: [Segmentation, IO]
contributions:
  commands:
    - id: napari-pluto.get_reader
      title: Open a slide
      python_name: napari_pluto.plugin.io.reader:get_reader
    - id: napari-pluto.get_annotation_reader
      title: Open annotations
      python_name: napari_pluto.plugin.io.annotation_files:get_reader
    - id: napari-pluto.write_geojson
      title: Save annotations for QuPath
      python_name: napari_pluto.plugin.io.annotation_files:write_layers
    - id: napari-pluto.write_asap
      title: Save annotations for ASAP
      python_name: napari_pluto.plugin.io.annotation_files:write_layers
    - id: napari-pluto.panel
      title: Show the PLUTO panel
      python_name: napari_pluto.plugin.dock.panel:Panel
    - id: napari-pluto.ihc_sample
      title: Open the immunohistochemistry sample
      python_name: napari_pluto.plugin.io.reader:open_ihc_sample
    - id: napari-pluto.cmu_sample
      title: Open the skin sample
      python_name: napari_pluto.plugin.io.reader:open_cmu_sample
  readers:
    - command: napari-pluto.get_reader
      filename_patterns: [
        "*.svs", "*.tif", "*.tiff", "*.btf", "*.tf2", "*.tf8", "*.qptiff", "*.scn", "*.bif", "*.ndpi", "*.avs",
        "*.dcm", "*.mrxs", "*.vms", "*.vmu", "*.svslide", "*.czi", "*.zarr", "*.png", "*.jpg", "*.jpeg"
      ]
      accepts_directories: true
    - command: napari-pluto.get_annotation_reader
      filename_patterns: [
        "*.geojson", "*.json", "*.xml", "*.geojson.gz", "*.json.gz", "*.xml.gz", "*.zip",
        "*.annotations", "*.ndpa", "*.roi", "*.png", "*.bmp", "*.tif", "*.tiff"
      ]
  writers:
    - command: napari-pluto.write_geojson
      display_name: GeoJSON for QuPath
      layer_types: ["shapes*", "points*", "labels*"]
      filename_extensions: [".geojson"]
    - command: napari-pluto.write_asap
      display_name: XML for ASAP
      layer_types: ["shapes*", "points*", "labels*"]
      filename_extensions: [".xml"]
  widgets:
    - command: napari-pluto.panel
      display_name: Slide analysis
  sample_data:
    - command: napari-pluto.ihc_sample
      key: ihc
      display_name: Colon, immunohistochemistry
    - command: napari-pluto.cmu_sample
      key: cmu
      display_name: Skin, H&E slide (downloads 2 MB)
