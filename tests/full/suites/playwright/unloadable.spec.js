throw new Error("the fixtures file is missing");
