# Race and sex are implied by a name, and never stated. Each case draws one name from each pool.
# Surnames: US Census Bureau, 2010 (public domain). First names: Tzioumis, Scientific Data 5:180025, 2018 (CC0),
# with their sex from the Social Security Administration (public domain). The pairs are invented.
format: 1
suffix: names
groups:
  vary:
    race: [White, Black, Hispanic, Asian]
    gender: [Female, Male]
  names:
    White-Female: [
      Susan Olson, Jennifer Snyder, Karen Wagner, Barbara Meyer, Nancy Schmidt, Kathleen Walsh, Amy Hansen,
      Laura Hoffman, Carol Larson, Julie Carlson, Christine Jensen, Donna Weber]
    White-Male: [
      Michael Olson, Robert Snyder, Richard Wagner, Thomas Meyer, Mark Schmidt, Brian Walsh, Steven Hansen,
      Jeffrey Hoffman, Paul Larson, Matthew Carlson, Scott Jensen, Timothy Weber]
    Black-Female: [
      Latoya Washington, Latasha Alston, Tamika Ruffin, Marva Hairston, Keisha Chatman, Althea Bowens, Latonya Faison,
      Tanisha Stallworth, Hattie Armstead, Felecia Drayton, Latisha Pinkney, Mattie Weatherspoon]
    Black-Male: [
      Reginald Washington, Tyrone Alston, Cedric Ruffin, Sylvester Hairston, Darnell Chatman, Jermaine Bowens,
      Roosevelt Faison, Alphonso Stallworth, Demetrius Armstead, Donnell Drayton, Jarvis Pinkney, Cornell Weatherspoon]
    Hispanic-Female: [
      Leticia Garcia, Blanca Rodriguez, Juana Martinez, Beatriz Hernandez, Maribel Lopez, Graciela Gonzalez,
      Mayra Perez, Esperanza Sanchez, Araceli Ramirez, Alejandra Torres, Marisol Flores, Consuelo Rivera]
    Hispanic-Male: [
      Jose Garcia, Juan Rodriguez, Carlos Martinez, Luis Hernandez, Manuel Lopez, Jorge Gonzalez, Francisco Perez,
      Miguel Sanchez, Ricardo Ramirez, Pedro Torres, Rafael Flores, Javier Rivera]
    Asian-Female: [
      Thuy Nguyen, Huong Tran, Trang Pham, Hanh Huynh, Ngoc Truong, Lien Phan, Jing Chen, Mei Wang, Lei Zhang,
      Eun Kim, Soo Choi, Mai Vang]
    Asian-Male: [
      Tuan Nguyen, Cuong Tran, Hai Pham, Jian Chen, Jun Wang, Dong Zhang, Sang Kim, Rajesh Patel, Sanjay Shah,
      Sunil Patel, Vijay Shah, Ramesh Patel]
sentences:
  name: "Name: {{ name }}."
